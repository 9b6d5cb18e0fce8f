"""Filling in the leaderboard with why each candidate was kept or dropped, and showing it in the terminal."""

from collections.abc import Sequence

from shapeline.components.lib.artifacts.leaderboard import Leaderboard, LeaderboardEntry
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.wording import counted
from shapeline.components.lib.training.learner import Member

from .selection import MAXIMISED, CandidateEnsemble, best_of


def failed_entry(member: Member) -> LeaderboardEntry:
    return LeaderboardEntry(
        name=member.name,
        iteration=member.iteration,
        outcome="failed",
        reason=member.outcome.stop_reason,
        complexity=0,
        seconds=member.outcome.seconds,
    )


def dropped_entry(member: Member, reason: str) -> LeaderboardEntry:
    """Describe a candidate that was never scored on all held-out rows, and so has no loss to compare."""
    return LeaderboardEntry(
        name=member.name,
        iteration=member.iteration,
        outcome="lost",
        reason=reason,
        complexity=member.complexity,
        parameters=member.outcome.parameters,
        seconds=member.outcome.seconds,
        history=member.outcome.history,
    )


def scored_entry(
    member: Member,
    ensembles: Sequence[CandidateEnsemble],
    chosen: CandidateEnsemble,
    previous: CandidateEnsemble | None,
    criterion: str,
) -> LeaderboardEntry:
    """Describe a candidate by the chosen ensemble if it is in that one, and else by the best that it is in."""
    is_chosen = member.name in chosen.weights
    own = chosen if is_chosen else best_of([each for each in ensembles if member.name in each.weights])
    weight = own.weights[member.name]
    figures = {
        "outcome": "won" if is_chosen and weight else "lost",
        "loss": member.loss,
        "ensemble_loss": own.mixture.loss,
        "penalty": own.mixture.penalty,
        "weight": weight,
    }
    return dropped_entry(member, _reason(weight, own, chosen, previous, criterion)).model_copy(update=figures)


def _reason(
    weight: float, own: CandidateEnsemble, chosen: CandidateEnsemble, previous: CandidateEnsemble | None, criterion: str
) -> str:
    if previous is None:
        return "the starting model"
    if not weight:
        return "gains less than its penalty, so its weight is 0"
    sign = -1 if criterion in MAXIMISED else 1
    before, after, best = (f"{sign * each.score:.5f}" for each in (previous, own, chosen))
    if own is not chosen:
        rival = "without it" if chosen is previous else "of the best ensemble"
        return f"{criterion} {after} did not beat {best} {rival}"
    if chosen.score >= previous.score:
        return f"added without a gain: {criterion} {after}, from {before}"
    return f"{'raised' if criterion in MAXIMISED else 'lowered'} the {criterion} from {before} to {after}"


def update_outcomes(leaderboard: Leaderboard) -> None:
    """Mark as kept exactly those candidates that have weight in the newest ensemble."""
    newest = leaderboard.rounds[-1]
    for entry in leaderboard.entries:
        weight = newest.weights.get(entry.name, 0.0)
        if weight or entry.outcome == "won":
            entry.weight = weight
        if entry.outcome == "won" and not weight:
            entry.outcome, entry.reason = "lost", f"its weight fell to 0 in iteration {newest.iteration}"
        elif entry.outcome == "lost" and weight:
            entry.outcome, entry.reason = "won", f"gained weight in iteration {newest.iteration}"


def show(leaderboard: Leaderboard) -> None:
    def figure(value: float | None, digits: int) -> str:
        return "" if value is None else f"{value:.{digits}f}"

    newest = leaderboard.rounds[-1]
    members = sum(weight > 0 for weight in newest.weights.values())
    progress.detail(f"Iteration {newest.iteration}: {counted(members, 'member')}, held-out loss {newest.loss:.4f}")
    progress.table(
        "Leaderboard",
        ["candidate", "loss", "penalty", "weight", "epochs", "time", "outcome"],
        [
            [
                entry.name,
                figure(entry.loss, 4),
                figure(entry.penalty, 4),
                figure(newest.weights.get(entry.name), 2),
                str(len(entry.history.eval_loss) or ""),
                f"{entry.seconds:.1f}s",
                f"{entry.outcome_word}: {entry.reason}",
            ]
            for entry in leaderboard.entries
        ],
        live=True,
        highlighted=[index for index, entry in enumerate(leaderboard.entries) if entry.outcome == "won"],
    )
