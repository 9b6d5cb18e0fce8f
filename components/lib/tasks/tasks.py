"""The tasks. Each defines its labels, its outputs, its loss, its metrics, and the words that describe it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.core.contract import Contract, Kind, TaskName
from shapeline.components.lib.core.errors import DataError, SpecError

from .labels import LabelCounts, class_indices, numeric_labels, typed_classes
from .losses import Loss, SigmoidCrossEntropy, SoftmaxCrossEntropy, Tensor
from .regression_losses import RegressionLoss


class Task(ABC):
    name: TaskName
    loss: Loss
    is_classification: bool
    is_single_label = False
    """Whether each row has exactly one class."""
    label_kind: Kind
    output_range = (-math.inf, math.inf)

    metrics: tuple[str, ...]
    """Those that every model of the task has. One with intervals also has `coverage`."""
    headline_metrics: tuple[str, ...]
    """For a short summary, the leading one first."""
    unseen_id_metrics: tuple[str, ...]
    """Quoted for the rows whose id the model has not seen."""
    slice_metrics: tuple[str, ...]
    """Shown for each slice, beside the loss."""
    selection_metrics: tuple[str, ...]
    """What `search.select_by` may name, besides the objective and the loss."""
    options: tuple[str, ...] = ()
    """The keys of the spec that apply to some tasks only, and to this one."""

    title: str
    output_noun: tuple[str, str]
    """What one output stands for, in the singular and the plural."""
    logit_meaning: str
    expected_label: str
    label_statistic: str
    """What the mean of one output's labels is called."""
    baseline_outputs: str
    baseline_answer: str
    """What a model that knows only the train labels outputs, and what it then answers."""
    never_predicted_fix = ""

    @abstractmethod
    def classes(self, labels: Sequence[LabelCounts]) -> tuple[str, ...]:
        """List the classes, or raise if the labels do not fit the task."""

    @abstractmethod
    def label_values(self, rows: pa.Table, contract: Contract) -> np.ndarray:
        """Give class indices [rows] if each row has one class, or else float64 [rows, outputs]."""

    def label_matrix(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """Give `label_values` as [rows, outputs]: whether each row has each class, or its targets."""
        return labels

    def label_column(self, labels: np.ndarray, column: int) -> np.ndarray:
        """Give one column of `label_matrix`, which may be too large to build."""
        return self.label_matrix(labels[:, column : column + 1], 1)[:, 0]

    def label_means(self, labels: np.ndarray, weights: np.ndarray, outputs: int) -> np.ndarray:
        return np.average(labels, axis=0, weights=weights)

    def question(self, contract: Contract) -> str:
        """Say what a model predicts. Two models can be compared if this is the same for both."""
        return f"{self.name} of {', '.join(map(repr, contract.labels))}"

    def output_names(self, contract: Contract) -> list[str]:
        return list(contract.classes)

    def logit_count(self, outputs: int) -> int:
        return outputs

    @abstractmethod
    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        """Count the logits of each label for which a user's model may have a separate output."""

    def outputs(self, logits: Tensor) -> Tensor:
        """Turn logits into a probability, or a predicted target, for each of `output_names`."""
        return self.loss.inverse_link(logits)

    @abstractmethod
    def predict(self, outputs: Tensor) -> Tensor:
        """Give the plain prediction: class indices [rows], or else flags or values [rows, outputs]."""

    @abstractmethod
    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        """Give what a serving signature returns, besides the logits. `decided` is from the model's decision rule."""

    @abstractmethod
    def prediction_columns(
        self, outputs: np.ndarray, decided: Mapping[str, np.ndarray], contract: Contract
    ) -> dict[str, np.ndarray]:
        """Give the columns of `shapeline predict`."""

    def prediction_type(self, contract: Contract) -> pa.DataType:
        """Give the type of the column `prediction`."""
        return pa.float64()

    def _require(self, fits: bool, labels: Sequence[LabelCounts]) -> None:
        if not fits:
            raise SpecError(
                f"The label does not fit the task {self.name!r}.",
                expected=self.expected_label,
                found="\n".join(label.describe() for label in labels[:5]),
                fix="change `task` or `label` in the spec (without `task` or `loss`, it is inferred), "
                "or correct the values",
            )


class Classification(Task):
    is_classification = True
    label_kind = "category"
    output_range = (0, 1)
    metrics: tuple[str, ...] = (
        "accuracy", "balanced_accuracy", "precision", "recall", "f1", "log_loss", "auc", "pr_auc"
    )  # fmt: skip
    headline_metrics: tuple[str, ...] = ("accuracy", "auc", "log_loss")
    unseen_id_metrics = ("auc", "accuracy")
    slice_metrics = ("accuracy", "precision", "recall", "f1")
    output_noun = ("class", "classes")
    label_statistic = "rate"
    baseline_outputs = "class shares"

    def class_values(self, contract: Contract) -> np.ndarray:
        """Give the value that `prediction` has for each class."""
        return typed_classes(contract)

    @abstractmethod
    def _predicted_classes(self, prediction: np.ndarray, classes: np.ndarray) -> np.ndarray: ...

    def prediction_columns(
        self, outputs: np.ndarray, decided: Mapping[str, np.ndarray], contract: Contract
    ) -> dict[str, np.ndarray]:
        probabilities = {f"probability_{name}": outputs[:, index] for index, name in enumerate(contract.classes)}
        prediction = self._predicted_classes(decided["prediction"], self.class_values(contract))
        return {"prediction": prediction} | probabilities

    def prediction_type(self, contract: Contract) -> pa.DataType:
        return pa.array(self.class_values(contract)).type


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

    def label_matrix(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return labels[:, None] == np.arange(outputs)

    def label_column(self, labels: np.ndarray, column: int) -> np.ndarray:
        return labels == column

    def label_means(self, labels: np.ndarray, weights: np.ndarray, outputs: int) -> np.ndarray:
        return np.bincount(labels, weights, outputs) / weights.sum()

    def question(self, contract: Contract) -> str:
        # A class may come or go between two weeks, so a binary model can be a multi-class one's champion.
        return f"classification of {contract.labels[0]!r}"

    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        return {contract.labels[0]: self.logit_count(len(contract.classes))}

    def predict(self, outputs: Tensor) -> Tensor:
        from shapeline.components.lib.core.frameworks import tf

        return tf.argmax(outputs, axis=1)

    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        from shapeline.components.lib.core.frameworks import tf

        return {"probabilities": outputs, "prediction": tf.gather(names, decided["prediction"])}

    def _predicted_classes(self, prediction: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return classes[prediction]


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
        if len(contract.labels) > 1 or self._is_flag_vector(contract):
            return numeric_labels(rows, contract)
        lists = rows[label.name]
        lengths = pc.fill_null(pc.list_value_length(lists), 0).to_numpy() if pa.types.is_list(lists.type) else 1
        # The spare last column takes the classes that the train split lacks.
        indicators = np.zeros((len(rows), len(contract.classes) + 1))
        indicators[np.repeat(np.arange(len(rows)), lengths), class_indices(rows, contract)[0]] = 1
        return indicators[:, :-1]

    def label_matrix(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        return labels > 0.5

    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        return dict.fromkeys(contract.classes, 1)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs > 0.5

    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        return {"probabilities": outputs, **decided}

    def class_values(self, contract: Contract) -> np.ndarray:
        return np.arange(len(contract.classes)) if self._is_flag_vector(contract) else typed_classes(contract)

    def _predicted_classes(self, prediction: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return np.fromiter((classes[flags].tolist() for flags in prediction), object, len(prediction))

    def prediction_type(self, contract: Contract) -> pa.DataType:
        return pa.list_(super().prediction_type(contract))

    def _is_flag_vector(self, contract: Contract) -> bool:
        label = contract.feature(contract.labels[0])
        return len(contract.labels) == 1 and not (label.is_ragged or label.is_textual)


class Regression(Task):
    name = "regression"
    is_classification = False
    label_kind = "number"
    selection_metrics = ("mae",)
    options = ("intervals",)
    output_noun = ("target", "targets")
    logit_meaning = "one value per target"
    expected_label = "numbers, or vectors of fixed length"
    label_statistic = "mean"

    def __init__(self, loss: RegressionLoss) -> None:
        self.loss = loss
        self.title = f"regression ({loss.title})" if loss.name else "regression"
        self.baseline_outputs, self.baseline_answer = loss.statistic, f"the {loss.statistic}"
        self.metrics = self.headline_metrics = tuple(dict.fromkeys((loss.metric, "rmse", "mae", "r2")))
        self.unseen_id_metrics = (loss.metric,) if loss.name else ("r2", "rmse")
        self.slice_metrics = tuple(name for name in ("mae", "share_below", "coverage") if name != loss.metric)
        if loss.metric == "pinball_loss":
            self.headline_metrics = (loss.metric, "share_below")

    def classes(self, labels: Sequence[LabelCounts]) -> tuple[str, ...]:
        self._require(all(label.is_numeric and not label.feature.is_ragged for label in labels), labels)
        return ()

    def label_values(self, rows: pa.Table, contract: Contract) -> np.ndarray:
        return numeric_labels(rows, contract)

    def question(self, contract: Contract) -> str:
        shapes = [contract.feature(name).shape for name in contract.labels]
        return super().question(contract) + (f", of shapes {shapes}" if any(shapes) else "")

    def output_names(self, contract: Contract) -> list[str]:
        sizes = self.logits_by_label(contract)
        return [name if size == 1 else f"{name}_{index}" for name, size in sizes.items() for index in range(size)]

    def logits_by_label(self, contract: Contract) -> dict[str, int]:
        return {name: math.prod(size or 1 for size in contract.feature(name).shape) for name in contract.labels}

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs

    def serving_outputs(self, outputs: Tensor, decided: Mapping[str, Tensor], names: list[str]) -> dict[str, Tensor]:
        return {key: values[:, 0] if len(names) == 1 else values for key, values in decided.items()}

    def prediction_columns(
        self, outputs: np.ndarray, decided: Mapping[str, np.ndarray], contract: Contract
    ) -> dict[str, np.ndarray]:
        names = self.output_names(contract)
        return {
            key if len(names) == 1 else f"{key}_{name}": decided[key][:, index]
            for key in ("prediction", "prediction_low", "prediction_high")
            if key in decided
            for index, name in enumerate(names)
        }
