"""The report's charts: a model's errors, its training, the growth of its ensemble, and a feature's history."""

import math

from markupsafe import Markup

from shapeline.components.lib.artifacts.findings import Trend
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.metrics import Calibration, Confusion, PrecisionRecallCurve, Residuals, RocCurve
from shapeline.components.lib.artifacts.model_card import History

from . import numbers
from .svg import Axis, Plot, Point, svg, tag

CHARACTER_WIDTH = 0.62
"""A generous mean, as a share of the font's size."""
CLASSES_WITH_COUNTS = 30


def roc(curve: RocCurve) -> Markup:
    plot = Plot(Axis("false positive rate", 0, 1), Axis("true positive rate", 0, 1))
    points = list(zip(curve.false_positive_rate, curve.true_positive_rate, strict=True))
    plot.area(points, "main")
    plot.line([(0, 0), (1, 1)], "guide")
    plot.line(points, "main")
    return plot.svg("ROC curve")


def precision_recall(curve: PrecisionRecallCurve, chosen: Point | None = None) -> Markup:
    """`chosen` is the recall and the precision at the model's threshold."""
    plot = Plot(Axis("recall", 0, 1), Axis("precision", 0, 1))
    points = list(zip(curve.recall, curve.precision, strict=True))
    plot.area(points, "main")
    plot.line([(0, curve.positive_share), (1, curve.positive_share)], "guide")
    plot.line(points, "main")
    if chosen:
        recall, precision = map(numbers.percent, chosen)
        plot.dot(chosen, "eval", f"as it predicts: recall {recall}, precision {precision}", radius=5)
    return plot.svg("Precision-recall curve")


def calibration(bins: Calibration) -> Markup:
    """The axes end just past the highest bin, or a rare class's bins would crowd into a corner."""
    top = min(1.0, 1.1 * max(*bins.predicted, *bins.observed, *(high for _, high in bins.spread))) or 1.0
    plot = Plot(Axis("predicted probability", 0, top), Axis("observed frequency", 0, top))
    plot.line([(0, 0), (top, top)], "guide")
    for predicted, (low, high) in zip(bins.predicted, bins.spread, strict=False):
        plot.line([(predicted, low), (predicted, high)], "train thin")
    plot.line(zip(bins.predicted, bins.observed, strict=True), "main thin")
    for predicted, observed, share in zip(bins.predicted, bins.observed, bins.share, strict=True):
        mean, frequency, size = map(numbers.percent, (predicted, observed, share))
        tooltip = f"predicted {mean}, observed {frequency}; {size} of the predictions"
        plot.dot((predicted, observed), "main", tooltip, radius=2 + 5 * math.sqrt(share))
    return plot.svg("Calibration")


def predicted_against_actual(residuals: Residuals) -> Markup:
    values = [*residuals.actual, *residuals.predicted]
    actual = Axis.around("actual", values)
    plot = Plot(actual, Axis.around("predicted", values))
    plot.scatter(zip(residuals.actual, residuals.predicted, strict=True))
    plot.line([(actual.low, actual.low), (actual.high, actual.high)], "guide")
    return plot.svg("Predicted against actual values")


def residual_against_predicted(residuals: Residuals) -> Markup:
    errors = [predicted - actual for actual, predicted in zip(residuals.actual, residuals.predicted, strict=True)]
    across = Axis.around("predicted", residuals.predicted)
    plot = Plot(across, Axis.around("predicted − actual", [0, *errors]))
    plot.scatter(zip(residuals.predicted, errors, strict=True))
    plot.line([(across.low, 0), (across.high, 0)], "guide")
    return plot.svg("Residuals against predicted values")


def residual_histogram(residuals: Residuals) -> Markup:
    heights = [100 * share for share in residuals.shares]
    top = max(heights) * 1.05 or 1
    plot = Plot(Axis("predicted − actual", residuals.edges[0], residuals.edges[-1]), Axis("% of rows", 0, top))
    plot.bars(residuals.edges, heights)
    plot.line([(0, 0), (0, top)], "guide")
    return plot.svg("Histogram of the residuals")


def confusion(matrix: Confusion) -> Markup:
    """Shade each cell by its share of the actual class's rows. Past 30 classes the counts are in the tooltips."""
    size = len(matrix.classes)
    cell = max(9.5, min(64.0, 230 / size + 16, 900 / size))
    font = min(11.0, cell - 1)
    names = _shortened(matrix.classes, 10 if size <= 4 else 18)
    name_width = CHARACTER_WIDTH * font * max(map(len, names))
    upright = name_width < cell + 5
    left, top = 28 + name_width, 26 + (font if upright else name_width * 0.95)
    side = size * cell
    marks = [
        tag("rect", x=left, y=top, width=side, height=side, class_="board"),
        tag("text", "predicted", x=left + side / 2, y=11, text_anchor="middle"),
        tag("text", "actual", transform=f"translate(11 {top + side / 2:g}) rotate(-90)", text_anchor="middle"),
    ]
    for index, (name, full_name) in enumerate(zip(names, matrix.classes, strict=True)):
        middle, tooltip, style = (index + 0.5) * cell, tag("title", full_name), f"font-size:{font:.1f}px"
        marks.append(tag("text", name, tooltip, x=left - 6, y=top + middle + font / 3, text_anchor="end", style=style))
        if upright:
            marks.append(tag("text", name, tooltip, x=left + middle, y=top - 7, text_anchor="middle", style=style))
        else:
            turned = f"translate({left + middle + font / 3:.1f} {top - 6:.1f}) rotate(-90)"
            marks.append(tag("text", name, tooltip, transform=turned, style=style))
        marks.extend(_confusion_row(matrix, index, left, top + index * cell, cell))
    width = left + side + 2
    # Below about three quarters of its size the names cannot be read, so a narrow window scrolls instead.
    limits = f"max-width:{width:.0f}px;min-width:{width * 0.75:.0f}px"
    return svg("Confusion matrix", width, top + side + 2, marks, class_="matrix", style=limits)


def _shortened(names: list[str], length: int) -> list[str]:
    """Keep the names' beginnings if those tell them apart, and otherwise their ends too."""
    beginnings = [name if len(name) <= length else name[: length - 1].rstrip() + "…" for name in names]
    return beginnings if len(set(beginnings)) == len(names) else [numbers.clipped(name, length) for name in names]


def _confusion_row(matrix: Confusion, actual: int, left: float, y: float, cell: float) -> list[Markup]:
    marks = []
    total = sum(matrix.counts[actual])
    for predicted, rows in enumerate(matrix.counts[actual]):
        if not rows:
            continue
        x, shade = left + predicted * cell, 0.12 + 0.88 * math.sqrt(rows / total)
        tooltip = f"{matrix.classes[actual]} predicted as {matrix.classes[predicted]}: {rows:,} of {total:,}"
        style = "right" if actual == predicted else "wrong"
        title = tag("title", numbers.clipped(tooltip, 160))
        marks.append(tag("rect", title, x=x, y=y, width=cell - 1, height=cell - 1, opacity=shade, class_=style))
        if len(matrix.classes) <= CLASSES_WITH_COUNTS:
            text = numbers.count(rows) if cell > 50 or rows < 1000 else numbers.short(float(f"{rows:.2g}"))
            style = "count on-dark" if shade > 0.65 else "count"
            marks.append(tag("text", text, x=x + cell / 2, y=y + cell / 2 + 3.5, class_=style))
    return marks


def learning_curve(history: History) -> Markup:
    epochs = max(len(history.train_loss), len(history.eval_loss))
    losses = [*history.train_loss, *history.eval_loss]
    plot = Plot(Axis.around("epoch", [1, max(epochs, 2)], integers=True), Axis.around("loss", losses), 260, 170)
    for split, values in (("train", history.train_loss), ("eval", history.eval_loss)):
        plot.line(enumerate(values, 1), split)
    if 0 < history.best_epoch <= len(history.eval_loss):
        best = history.eval_loss[history.best_epoch - 1]
        plot.dot((history.best_epoch, best), "eval", f"kept: epoch {history.best_epoch}, loss {numbers.number(best)}")
    return plot.svg("Learning curves")


def search_losses(board: Leaderboard) -> Markup:
    """Draw the ensemble's loss after each iteration among its candidates' own losses."""
    ensemble = [(state.iteration, state.loss) for state in board.rounds]
    candidates = [(entry, entry.loss) for entry in board.entries if entry.loss is not None]
    # One diverged candidate must not flatten the rest: it is drawn at the top edge.
    ceiling = 4 * max(loss for _, loss in ensemble)
    losses = [*(loss for _, loss in ensemble), *(min(loss, ceiling) for _, loss in candidates)]
    last = max(1, *(state.iteration for state in board.rounds), *(entry.iteration for entry in board.entries))
    plot = Plot(Axis.around("iteration", [0, last], integers=True), Axis.around("held-out loss", losses), 400, 270)
    for entry, loss in candidates:
        style = "eval" if entry.outcome == "won" else "hollow"
        plot.dot((entry.iteration, loss), style, f"{entry.name} alone: {numbers.number(loss)}", radius=4.5)
    plot.line(ensemble, "main")
    for iteration, loss in ensemble:
        plot.dot((iteration, loss), "main", f"ensemble: {numbers.number(loss)}", radius=3)
    return plot.svg("Loss of the ensemble and of its candidates, by iteration")


def trend(metric: Trend, is_broken: bool) -> Markup:
    """Draw a feature's metric over its history and in the new rows. The shade is its range in windows of that size."""
    scale = 100 if metric.is_share else 1
    history = [(period, scale * value) for period, value in enumerate(metric.history) if value is not None]
    low, high, new = (scale * value for value in (metric.low, metric.high, metric.new))
    end = len(metric.history) * 1.12
    names = ((0, metric.periods[0]), (len(metric.history) // 2, metric.periods[len(metric.history) // 2]), (end, "new"))
    values = Axis.around(
        f"% {metric.title}" if metric.is_share else metric.title, [low, high, new, *(y for _, y in history)]
    )
    plot = Plot(Axis("", -0.08 * end, 1.05 * end, names=names), values, height=190)
    plot.band(low, high)
    plot.line(history, "main")
    for period, value in history:
        plot.dot((period, value), "main", f"from {metric.periods[period]}: {numbers.number(value)}", radius=1.5)
    plot.dot((end, new), "broken" if is_broken else "eval", f"the new rows: {numbers.number(new)}", radius=5)
    return plot.svg(f"Over time: {values.title}")
