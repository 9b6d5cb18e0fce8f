"""Forming candidate ensembles from trained members, and choosing among them on the held-out rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.learner import Ensemble, Member

from .mixture import Mixture, solve
from .settings import SearchOptions

_TIE = 1e-5
"""Scores closer than this share of their size are equal, and the ensemble that was listed first then wins."""
_TRIAL_SHARE = 0.2
"""The weight at which a candidate is tried after its first fold."""
_NEGLIGIBLE_WEIGHT = 0.05
MAXIMISED = ("accuracy", "auc")
"""The criteria whose score is the metric's negative."""


@dataclass(frozen=True)
class CandidateEnsemble:
    """Members with their best mixture weights. A lower score is better."""

    members: tuple[Member, ...]
    mixture: Mixture
    score: float

    @property
    def weights(self) -> dict[str, float]:
        """The size |w| of each member's mixture weight, by its name."""
        return dict(zip((each.name for each in self.members), self.mixture.sizes, strict=True))

    @property
    def weighted_members(self) -> list[Member]:
        return [each for each, size in zip(self.members, self.mixture.sizes, strict=True) if size]

    def to_ensemble(self) -> Ensemble:
        return Ensemble(self.members, tuple(np.asarray(weight) for weight in self.mixture.weights), self.mixture.bias)


class Selector:
    """Mixes members on the held-out rows, and scores the result by `search.select_by`."""

    def __init__(self, head: Head, targets: np.ndarray, weights: np.ndarray, options: SearchOptions) -> None:
        if options.select_by not in ("objective", "loss", *head.task.selection_metrics):
            raise SpecError(
                f"search.select_by: {options.select_by} does not apply to a {head.task.name} task.", fix="use loss"
            )
        self._head, self._targets, self._weights, self._options = head, targets, weights, options
        self.loss_and_gradient = functools.partial(head.loss_and_gradient, targets=targets, weights=weights)
        # A few rows are easily separated, and weights would then grow until the ensemble was overconfident.
        self._beta = min(0.02, 3 / len(targets)) if options.beta is None else options.beta

    def _score(self, mixture: Mixture) -> float:
        criterion, logits, targets = self._options.select_by, mixture.logits, self._targets
        if criterion in ("objective", "loss"):
            return mixture.objective if criterion == "objective" else mixture.loss
        if criterion == "auc":
            from sklearn.metrics import roc_auc_score

            columns = [column for column in range(logits.shape[1]) if np.ptp(targets[:, column])]
            areas = [roc_auc_score(targets[:, each], logits[:, each], sample_weight=self._weights) for each in columns]
            return -float(np.mean(areas or [0.5]))
        if criterion == "mae":
            errors = np.abs(np.asarray(self._head.loss.inverse_link(logits)) - targets)
            return float(np.average(errors.mean(axis=1), weights=self._weights))
        hits = logits.argmax(axis=1) == targets if targets.ndim == 1 else ((logits > 0) == targets).mean(axis=1)
        return -float(np.average(hits, weights=self._weights))

    def mix(self, members: Sequence[Member]) -> CandidateEnsemble:
        options = self._options
        penalties = [options.lambda_ * each.complexity + self._beta for each in members]
        mixture = solve(
            [each.held_out_logits() for each in members],
            self.loss_and_gradient,
            penalties,
            options.mixture,
            options.bias,
            options.negative_weights,
        )
        return CandidateEnsemble(tuple(members), mixture, self._score(mixture))

    def empty_ensemble(self) -> CandidateEnsemble:
        """Give the ensemble of no members, which predicts the labels' prior."""
        prior = self._head.prior_logits()
        logits = np.tile(prior, (len(self._targets), 1))
        mixture = Mixture(np.zeros(0), prior, logits, self.loss_and_gradient(logits)[0], 0.0)
        return CandidateEnsemble((), mixture, self._score(mixture))

    def _harms(self, mixed: np.ndarray, candidate: np.ndarray) -> bool:
        """Tell whether a small share of a candidate raises the eval rows' loss by more than its standard error."""
        rows = slice(-len(candidate), None)
        before, after = (
            np.asarray(self._head.row_losses(logits.astype(np.float32), self._targets[rows]))
            for logits in (mixed, mixed + _TRIAL_SHARE * (candidate - mixed))
        )
        changes = self._weights[rows] * (after - before)
        return bool(changes.mean() > changes.std() / np.sqrt(len(changes)))

    def prune_after_first_fold(
        self, ensemble: CandidateEnsemble, candidates: Sequence[Member], has_all_candidates: bool
    ) -> list[Member]:
        """Keep the candidates that do not harm the ensemble so far, judging by their logits on the eval split.

        Given all of an iteration's candidates, those that harm their best joint mixture are pruned too.
        """
        logits = [each.held_out_logits() for each in candidates]
        if not logits:
            return []
        rows = slice(-len(logits[0]), None)
        so_far = ensemble.mixture.logits[rows]
        are_harmful = [self._harms(so_far, each) for each in logits]
        if has_all_candidates:
            loss = functools.partial(
                self._head.loss_and_gradient, targets=self._targets[rows], weights=self._weights[rows]
            )
            best = solve([so_far, *logits], loss, [self._beta] * (1 + len(logits)), "scalar", False, signed=False)
            for index, weight in enumerate(best.sizes[1:]):
                are_harmful[index] |= weight < _NEGLIGIBLE_WEIGHT and self._harms(best.logits, logits[index])
        return [each for each, is_harmful in zip(candidates, are_harmful, strict=True) if not is_harmful]

    def candidate_ensembles(self, previous: CandidateEnsemble, newcomers: Sequence[Member]) -> list[CandidateEnsemble]:
        """Form the ensembles that the strategies ask for, the smaller ones first."""
        strategies, old = self._options.strategies, list(previous.members)
        if self._options.generator == "adaptive" and not self._options.force_growth:
            # A long search would otherwise solve for ever more weights of 0.
            old = previous.weighted_members or old
        groups = [[each] for each in newcomers if "solo" in strategies]
        groups += [[*old, each] for each in newcomers if "grow" in strategies]
        repeats_grow = len(newcomers) == 1 and "grow" in strategies
        if "all" in strategies and newcomers and not repeats_grow:
            groups.append([*old, *newcomers])
        return [self.mix(members) for members in groups]


def best_of(ensembles: Sequence[CandidateEnsemble]) -> CandidateEnsemble:
    best = ensembles[0]
    for ensemble in ensembles[1:]:
        if ensemble.score < best.score - _TIE * abs(best.score):
            best = ensemble
    return best
