"""The three classification tasks."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.contract import Contract, TaskName
from shapeline.components.lib.core.errors import DataError, SpecError

from .base import Task
from .labels import LabelCounts, class_indices, numeric_labels
from .losses import Loss, SigmoidCrossEntropy, SoftmaxCrossEntropy, Tensor


class Classification(Task):
    is_classification = True
    label_kind = "category"
    metrics: tuple[str, ...] = (
        "accuracy", "balanced_accuracy", "precision", "recall", "f1", "log_loss", "auc", "pr_auc"
    )  # fmt: skip
    headline_metrics: tuple[str, ...] = ("accuracy", "auc", "log_loss")
    slice_metrics = ("accuracy", "precision", "recall", "f1")
    output_noun = ("class", "classes")
    label_statistic = "rate"
    baseline_outputs = "class shares"

    @abstractmethod
    def _as_text(self, prediction: np.ndarray, names: np.ndarray) -> np.ndarray: ...

    def prediction_columns(
        self, outputs: np.ndarray, decided: Mapping[str, np.ndarray], names: list[str]
    ) -> dict[str, np.ndarray]:
        probabilities = {f"probability_{name}": outputs[:, index] for index, name in enumerate(names)}
        return {"prediction": self._as_text(decided["prediction"], np.array(names, object))} | probabilities


class Multiclass(Classification):
    name: TaskName = "multiclass"
    loss: Loss = SoftmaxCrossEntropy()
    is_single_label = True
    selection_metrics: tuple[str, ...] = ("accuracy",)
    options: tuple[str, ...] = ("train.class_weights",)
    title = "classification"
    logit_meaning = "one logit per class"
    expected_label = "one column with one class in each row"
    baseline_answer = "the commonest class"
    never_predicted_fix = "Try train.class_weights: balanced. `decision` moves the threshold of a binary task only."

    def classes(self, labels: Sequence[LabelCounts]) -> tuple[str, ...]:
        self._require(len(labels) == 1 and labels[0].is_single, labels)
        return labels[0].classes()

    def label_values(self, rows: pa.Table, contract: Contract) -> np.ndarray:
        indices, unknown = class_indices(rows, contract)
        if unknown:
            raise DataError(
                f"Label {contract.labels[0]!r} has a class that the train split lacks.",
                expected=f"one of its {len(contract.classes):,} classes",
                found=", ".join(map(repr, unknown[:5])),
                fix="add rows of that class to the train split, or take them out of the others",
            )
        return indices

    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        return {contract.labels[0]: self.logit_count(len(contract.classes))}

    def predict(self, outputs: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.argmax(outputs, axis=1)

    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        from shapeline.components.lib.core.frameworks import tf

        return {"probabilities": outputs, "prediction": tf.gather(names, decided["prediction"])}

    def _as_text(self, prediction: np.ndarray, names: np.ndarray) -> np.ndarray:
        return names[prediction]


class Binary(Multiclass):
    """Two classes, with one logit between them."""

    name = "binary"
    loss = SigmoidCrossEntropy()
    headline_metrics = (*Multiclass.headline_metrics, "precision", "recall")
    selection_metrics = ("accuracy", "auc")
    options = ("train.class_weights", "positive_class", "decision")
    title = "binary classification"
    logit_meaning = "the log odds of the second class"
    expected_label = "one column with one of two values in each row"
    never_predicted_fix = "Set `decision`, such as decision: {maximize: f1}, to move the threshold from 0.5."

    def classes(self, labels: Sequence[LabelCounts]) -> tuple[str, ...]:
        classes = super().classes(labels)
        self._require(len(classes) == 2, labels)
        return classes

    def logit_count(self, outputs: int) -> int:
        return 1

    def outputs(self, logits: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return self.loss.inverse_link(tf.concat([-logits, logits], axis=1))


class Multilabel(Classification):
    name = "multilabel"
    loss = SigmoidCrossEntropy()
    metrics = (*Classification.metrics, "exact_match")
    selection_metrics = ("accuracy", "auc")
    title = "multi-label classification"
    logit_meaning = "one logit per label"
    expected_label = "one list of class names, one vector of 0 and 1, or several columns of 0 and 1"
    baseline_answer = "the usual labels"
    never_predicted_fix = "`decision` moves the threshold of a binary task only, so use the probability columns."

    def classes(self, labels: Sequence[LabelCounts]) -> tuple[str, ...]:
        if len(labels) > 1:
            self._require(all(label.is_single and label.is_flags for label in labels), labels)
            return tuple(label.feature.name for label in labels)
        label, feature = labels[0], labels[0].feature
        self._require(len(feature.shape) == 1 and (label.is_whole or not label.is_numeric), labels)
        if feature.is_textual or feature.is_ragged:
            return label.classes()
        if not label.is_flags:
            raise SpecError(
                f"The label {feature.name!r} is a vector that holds more than 0 and 1.",
                found=label.describe(),
                fix=f"if its numbers name classes, declare features.{feature.name}.shape: [null]",
            )
        return tuple(map(str, range(feature.shape[0] or 0)))

    def label_values(self, rows: pa.Table, contract: Contract) -> np.ndarray:
        label = contract.feature(contract.labels[0])
        if len(contract.labels) > 1 or not (label.is_ragged or label.is_textual):
            return numeric_labels(rows, contract)
        lists = rows[label.name]
        lengths = pc.fill_null(pc.list_value_length(lists), 0).to_numpy() if pa.types.is_list(lists.type) else 1
        # The spare last column takes the classes that the train split lacks.
        indicators = np.zeros((len(rows), len(contract.classes) + 1))
        indicators[np.repeat(np.arange(len(rows)), lengths), class_indices(rows, contract)[0]] = 1
        return indicators[:, :-1]

    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        return dict.fromkeys(contract.classes, 1)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs > 0.5

    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        return {"probabilities": outputs, **decided}

    def _as_text(self, prediction: np.ndarray, names: np.ndarray) -> np.ndarray:
        return np.array(["|".join(names[flags]) for flags in prediction], object)
