"""What is reported and stops nothing: a distribution that has moved, and cells of a sort that the history lacks."""

from shapeline.components.lib.checks.wording import figure

from .change import Change, Problem


def movement(change: Change, found: str) -> Problem:
    batch, history = change.batch, change.history
    if not batch.filled:
        return Problem("moved", "has moved", "", found, "blank", 1.0)
    if history.numbers:
        mean, usual = (figure(float(f"{each:.4g}")) for each in (batch.mean(), history.band("mean").usual))
        return Problem("moved", f"has moved: its mean is {mean}, against {usual}", "", found, "mean", batch.mean())
    unseen = batch.share(change.known_shares == 0)
    if unseen > change.limits("unseen")[1] + 0.1 or not history.known:
        return Problem("moved", "has moved", "", found, "unseen", unseen)
    return Problem("moved", "has moved", "", found, "mode", batch.share(batch.values == history.known[0]))


def odd_cells(change: Change) -> Problem | None:
    batch, history = change.batch, change.history
    if history.numbers and change.far.any():
        phrase = f"is far outside its range {batch.in_rows(batch.count(change.far))}"
        return change.range_problem("rare", phrase, batch.share(change.far))
    if batch.blanks and not history.band("blank").usual:
        phrase = f"is blank {batch.in_rows(batch.blanks, batch.rows)}"
        return Problem("rare", phrase, "no blanks", "", "blank", batch.blanks / batch.rows)
    if change.holds == "text" and not history.band("unseen").usual and (change.known_shares == 0).any():
        return change.unseen_problem("rare", change.known_shares == 0)
    return None
