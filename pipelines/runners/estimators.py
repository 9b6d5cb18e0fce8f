"""The pipeline as scikit-learn estimators."""

import inspect
import itertools
import math
import os
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, validate_data

from shapeline.components.lib.columns.names import distinct_names, fold, nfc
from shapeline.components.lib.core.contract import TaskName, class_name
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.core.wording import listed

from .quiet_fit import fit_quietly

Section = Mapping[str, Any] | None

_OTHER_DATA = ("train", "eval", "test", "database")
_MAX_DENSE_BYTES = 2 * 10**9


class _ShapelineEstimator(BaseEstimator):
    def __init__(
        self,
        *,
        name: str = "model",
        data: Section = None,
        task: TaskName | None = None,
        loss: str | Section = None,
        weight: str | None = None,
        positive_class: object = None,
        decision: Section = None,
        intervals: float | None = None,
        transform: str | None = None,
        features: Section = None,
        schema: str | os.PathLike[str] | None = None,
        validation: Section = None,
        records: Section = None,
        train: Section = None,
        search: Section = None,
        gpu: Section = None,
        beam: Section = None,
        seed: int = 0,
    ) -> None:
        self.name = name
        self.data = data
        self.task = task
        self.loss = loss
        self.weight = weight
        self.positive_class = positive_class
        self.decision = decision
        self.intervals = intervals
        # scikit-learn takes whatever has an attribute `transform` for a transformer.
        self._transform = transform
        self.features = features
        self.schema = schema
        self.validation = validation
        self.records = records
        self.train = train
        self.search = search
        self.gpu = gpu
        self.beam = beam
        self.seed = seed

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {key: getattr(self, _attribute(key)) for key in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Set keys of the spec. One inside a section is written as in `search__iterations=2`."""
        for path, value in sorted(params.items()):
            key, *inner = path.split("__")
            if key not in (known := self.get_params()):
                raise ValueError(f"Invalid parameter {key!r} for estimator {self}. Valid parameters are: {[*known]}.")
            setattr(self, _attribute(key), _with_value(known[key], inner, value))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, y: Any = "no_validation", reset: bool = False) -> pd.DataFrame:
        """Check X against what `fit` saw, and name its columns as the model does."""
        frame = _as_frame(X, self)
        validate_data(self, frame, y, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        return frame.set_axis(distinct_names(list(names), "X")[0], axis=1)

    def _training_frame(self, X: Any, y: Any) -> pd.DataFrame:
        self.__dict__.pop("model_", None)
        frame = self._frame(X, y, reset=True)
        if len(frame) < 2:
            raise ValueError(f"Found {len(frame)} sample(s), while {type(self).__name__} needs at least 2.")
        return frame

    def _fit_model(
        self, frame: pd.DataFrame, labels: pd.DataFrame, sample_weight: Any, tasks: Collection[TaskName]
    ) -> None:
        """`tasks` are those that suit the labels, the default one first."""
        check_consistent_length(frame, labels)
        if self.task and self.task not in tasks:
            raise SpecError(
                f"The task {self.task!r} does not suit y in a {type(self).__name__}.",
                expected=" or ".join(tasks),
                fix="remove `task`",
            )
        keys = _spec_keys(self.get_params()) | {"task": self.task or next(iter(tasks))}
        columns = dict(frame.items())
        label = [_add_column(columns, str(name), values.to_numpy()) for name, values in labels.items()]
        if sample_weight is not None:
            if self.weight:
                raise SpecError("The rows have two weights.", fix="give sample_weight, or else the key `weight`")
            keys["weight"] = _add_column(columns, "sample_weight", _as_weights(sample_weight, len(frame)))
        self.model_, self.warnings_ = fit_quietly(columns, label, keys)

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.outputs(self.model_.reader.table(self._frame(X)))


class ShapelineClassifier(ClassifierMixin, _ShapelineEstimator):
    """A classifier that runs Shapeline's search. Its parameters are the spec's keys, as in `search={"iterations": 1}`.

    y is one class for each row, or a matrix of 0 and 1 with a column for each label. After `fit`, `model_` is the
    model as `load_model` gives it, and `warnings_` lists what a run would have warned of.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame, values = self._training_frame(X, y), _as_array(y, _masked_dtype(y), self)
        check_classification_targets(values)
        if is_multilabel(values) and np.isin(values, (0, 1)).all():
            self.classes_, self._indicator_dtype = np.arange(values.shape[1]), values.dtype
            self._fit_model(frame, _label_frame(y, values.astype(np.int64)), sample_weight, ["multilabel"])
            self._class_of_output = self.classes_
            return self
        values = column_or_1d(values, warn=True)
        self.classes_ = np.unique(values)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_.tolist()[0]!r}: there is nothing to learn.")
        tasks: list[TaskName] = ["binary", "multiclass"] if len(self.classes_) == 2 else ["multiclass"]
        self._fit_model(frame, _label_frame(y, values), sample_weight, tasks)
        index = {nfc(class_name(value)): position for position, value in enumerate(self.classes_.tolist())}
        self._class_of_output = np.array([index[nfc(name)] for name in self.model_.output_names])
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give [rows, classes] in the order of `classes_`."""
        outputs = self._outputs(X)
        # The model lacks a class whose rows were all rejected.
        probabilities = np.zeros((len(outputs), len(self.classes_)))
        probabilities[:, self._class_of_output] = outputs
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        """Give the likeliest class, unless `decision` or `train.class_weights` choose another."""
        outputs = self._outputs(X)
        predicted = self.model_.decide(outputs)["prediction"]
        if predicted.ndim == 2:
            return predicted.astype(self._indicator_dtype)
        return self.classes_[self._class_of_output[predicted]]


class ShapelineRegressor(RegressorMixin, _ShapelineEstimator):
    """A regressor that runs Shapeline's search. Its parameters are the spec's keys, as in `search={"iterations": 1}`.

    y has one target or several. After `fit`, `model_` is the model as `load_model` gives it, and `warnings_` lists
    what a run would have warned of.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame, values = self._training_frame(X, y), _as_array(y, np.float64, self)
        self._fit_model(frame, _label_frame(y, values), sample_weight, ["regression"])
        self._target_shape = values.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        return outputs.reshape(len(outputs), *self._target_shape)


def _attribute(key: str) -> str:
    return "_transform" if key == "transform" else key


def _with_value(section: Section, path: list[str], value: object) -> object:
    """Copy a section with a value set inside it. The original may be another estimator's too."""
    if not path:
        return value
    section = section or {}
    return {**section, path[0]: _with_value(section.get(path[0]), path[1:], value)}


def _spec_keys(params: Mapping[str, Any]) -> dict[str, Any]:
    """Add the defaults under which every row trains the model, and an anomaly only warns."""
    defaults = {"data": {"split": {"test": 0}}, "search": {"train_on_eval": True}, "validation": {"on_anomaly": "warn"}}
    keys = _with_defaults({key: value for key, value in params.items() if value is not None}, defaults)
    if isinstance(data := keys["data"], Mapping) and (other := [key for key in _OTHER_DATA if key in data]):
        raise SpecError(f"An estimator takes its rows from X alone, but `data` has {listed(other)}.", fix="remove that")
    if isinstance(search := params["search"], Mapping) and search.get("generator") == "stacked":
        # Its members cannot be refitted.
        keys["search"] = dict(search)
    return keys


def _with_defaults(given: Any, defaults: Any) -> Any:
    if not (isinstance(given, Mapping) and isinstance(defaults, Mapping)):
        return given
    return {**defaults, **{key: _with_defaults(value, defaults.get(key)) for key, value in given.items()}}


def _as_frame(X: Any, estimator: BaseEstimator) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "to_pandas"):
        return X.to_pandas()
    if sparse.issparse(X):
        if (size := math.prod(X.shape) * X.dtype.itemsize) > _MAX_DENSE_BYTES:
            raise DataError(
                "X is a sparse matrix that is too large to store dense, as records are.",
                expected=f"at most {_MAX_DENSE_BYTES / 1e9:.0f} GB once dense",
                found=f"{size / 1e9:,.1f} GB, of shape {X.shape}",
                fix="give the categories or the text in a DataFrame, without encoding them",
            )
        X = X.toarray()
    # NumPy would make text of the numbers in a list that also holds text.
    dtype = object if isinstance(X, list) else None
    array = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=estimator, input_name="X")
    return pd.DataFrame(array).infer_objects()


def _masked_dtype(y: Any) -> np.dtype | None:
    """Give the NumPy type of pandas' nullable integers and booleans, which scikit-learn would make floats."""
    dtype = getattr(getattr(y, "dtype", None), "numpy_dtype", None)
    return dtype if dtype is not None and dtype.kind in "biu" else None


def _as_array(y: Any, dtype: DTypeLike | None, estimator: BaseEstimator) -> np.ndarray:
    dense = y.toarray() if sparse.issparse(y) else y
    return check_array(dense, dtype=dtype, ensure_2d=False, estimator=estimator, input_name="y")


def _as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    weights = check_array(sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {rows:,} rows.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must hold no negative weight, and not only zeros.")
    return weights


def _label_frame(y: Any, values: np.ndarray) -> pd.DataFrame:
    """Give the labels under the names that they came with, if any."""
    labels = pd.DataFrame(values)
    if isinstance(y, pd.DataFrame):
        return labels.set_axis(y.columns, axis=1)
    return labels.add_prefix("y") if values.ndim == 2 else labels.set_axis([getattr(y, "name", None) or "y"], axis=1)


def _add_column(columns: dict[str, Any], name: str, values: np.ndarray) -> str:
    """Add a column under a name that no other has, and give that name."""
    taken = set(map(fold, columns))
    name = next(each for each in (name + "_" * count for count in itertools.count()) if fold(each) not in taken)
    columns[name] = values
    return name
