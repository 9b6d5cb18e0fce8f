"""Inferring the task and the classes from all of the train split's labels."""

import math
from collections.abc import Sequence

import numpy as np

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import TaskName
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.wording import listed, quoted
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.tasks.labels import MAX_CLASSES, LabelCounts

from .kinds import name_words

_CLASS_WORDS = {"class", "category", "label", "id", "code", "type", "cluster", "intent", "topic", "species"}


def infer_task_and_classes(
    labels: Sequence[LabelCounts], declared: TaskName | None
) -> tuple[TaskName, tuple[str, ...]]:
    """Give the task and its classes, or say why no model can be trained on these labels."""
    for label in labels:
        if not label.counts:
            raise DataError(
                f"The label {label.feature.name!r} is missing in every row of the train split.",
                fix="check `label` in the spec, and that the train data has that column filled in",
            )
    task, first = TASKS[declared or _infer_task(labels)], labels[0]
    if all(len(label.counts) == 1 for label in labels) and not first.feature.is_ragged:
        noun = "class" if task.is_classification else "value"
        raise DataError(
            f"The label {first.feature.name!r} has only one {noun} in the train split: there is nothing to learn.",
            expected="at least two",
            found=f"{quoted(next(iter(first.counts)))} in every row",
            fix="check `label` in the spec, or add rows with other labels",
        )
    classes = task.classes(labels)
    if not declared and task.is_single_label and len(classes) > max(20, 0.9 * first.counts.total()):
        raise first.too_many_classes()
    return task.name, classes


def _infer_task(labels: Sequence[LabelCounts]) -> TaskName:
    first = labels[0]
    if len(labels) > 1:
        if not all(label.is_numeric for label in labels):
            raise SpecError(
                "Several labels must all be numbers (regression), or all be 0 and 1 (multilabel).",
                found=f"text in {listed([label.feature.name for label in labels if not label.is_numeric])}",
                fix="train one model for each, or turn the classes into columns of 0 and 1",
            )
        return "multilabel" if all(label.is_flags and label.is_single for label in labels) else "regression"
    if not first.is_single:
        names_classes = not first.is_numeric or (first.feature.is_ragged and first.is_whole)
        is_flag_vector = first.is_flags and len(first.feature.shape) == 1
        return "multilabel" if names_classes or is_flag_vector else "regression"
    are_classes = holds_classes(first)
    if first.is_whole and first.declared_kind not in ("category", "number") and len(first.counts) > 2:
        _say_assumption(first, are_classes)
    if not are_classes:
        return "regression"
    return "binary" if len(first.counts) <= 2 else "multiclass"


def holds_classes(label: LabelCounts) -> bool:
    """Tell whether a label with one value in each row names classes, and is not a quantity."""
    if not label.is_numeric or label.declared_kind == "category":
        return True
    if label.declared_kind == "number" or not label.is_whole:
        return False
    return len(label.counts) <= 2 or _are_class_codes(label)


def _say_assumption(label: LabelCounts, are_classes: bool) -> None:
    """Whole numbers may be the codes of classes or a quantity, so the user is told which was assumed."""
    start, distinct = f"The whole numbers in {label.feature.name!r} are taken as", len(label.counts)
    if are_classes:
        progress.say(f"{start} {distinct:,} classes. If they are a quantity, set task: regression.")
    elif distinct <= 1000:
        progress.say(f"{start} a quantity. If they are classes, set task: multiclass.")


def _are_class_codes(label: LabelCounts) -> bool:
    values = sorted(label.counts)
    distinct, rows = len(values), label.counts.total()
    if distinct <= 10:
        return rows >= 1.5 * distinct
    if distinct > MAX_CLASSES or rows < 2 * distinct:
        return False
    words = set(name_words(label.feature.name))
    is_numbered = values[0] in (0, 1) and distinct >= 0.8 * (values[-1] - values[0] + 1)
    if words & _CLASS_WORDS and (is_numbered or "label" not in words):
        return True
    if not is_numbered:
        return False
    # Neighbouring values of a quantity are about equally common, on a slope or a hump. Codes are level or jagged.
    heights = np.sqrt([label.counts[value] for value in values])
    is_level = heights.std() < 0.6  # Chance alone gives the root of a count a deviation of 0.5.
    return bool(is_level or math.sqrt(np.mean(np.diff(heights) ** 2)) > 0.8 * heights.std())
