"""Training and exporting a family that defines only `fit` and `logits`, as plug-ins do."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training.row_store import TARGET, WEIGHT, Batch, size_of, slices
from shapeline.components.lib.training.training_data import Splits, TrainingData

from .estimator import Budget, Outcome, TrainingFailed

_MAX_VALUES = 100_000_000
"""In the inputs of one fit, which are all in memory. Larger data is sampled."""
_VALUES_PER_BATCH = 2 << 20
PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
"""They call back into this process, which a SavedModel cannot."""


@dataclass(frozen=True)
class TrainingRows:
    """What `Learner.fit` trains on."""

    inputs: dict[str, np.ndarray]
    """By feature name, scaled and encoded as for a user's own Keras model. The first axis is the rows."""
    targets: np.ndarray
    """Class indices [rows] for a multiclass task. Otherwise [rows, outputs]: 0 or 1, or standardised targets.

    Under the losses poisson and tweedie they are the labels divided by their mean, and a logit is the log of one."""
    weights: np.ndarray
    """[rows], with a mean of about 1."""
    task: str
    outputs: int
    """The number of logits. A binary task has one."""
    loss: str | None = None
    """One of the family's `losses`, or None for the task's default."""
    quantile: float | None = None
    """What is to be predicted under the loss quantile, and 0.5 under mae."""


FitFunction = Callable[[TrainingRows, int], Sequence[np.ndarray]]
LogitsFunction = Callable[[list[np.ndarray], dict[str, tf.Tensor]], tf.Tensor]


def nodes_of(traced: tf.types.experimental.ConcreteFunction) -> list[tf.compat.v1.NodeDef]:
    """List the operations of a function, and of the loops and functions within it."""
    graph = traced.graph.as_graph_def()
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


@contextmanager
def _reporting_failure(method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise TrainingFailed(f"Its `{method}` raised an error.", found=f"{type(error).__name__}: {error}") from error


class ArrayModule(tf.Module):
    """Maps prepared tensors to logits. The state's arrays become constants of the graph."""

    def __init__(self, logits: LogitsFunction, state: list[np.ndarray], data: TrainingData) -> None:
        super().__init__()
        inputs = data.preprocessor.user_inputs()
        # A closure keeps tf.Module from wrapping the list and the dict in its own types.
        self._logits = lambda prepared: logits(state, {name: read(prepared) for name, read in inputs.items()})

    def __call__(self, prepared: Tensors) -> tf.Tensor:
        return tf.cast(self._logits(prepared), tf.float32)


class ArrayEstimator:
    """Predicts with the module that is exported, so the search scores exactly what will be served."""

    def __init__(self, fit: FitFunction, logits: LogitsFunction, data: TrainingData, seed: int) -> None:
        self._fit, self._logits, self._data, self._seed = fit, logits, data, seed
        self._inputs = data.preprocessor.user_inputs()
        self._values_per_row = sum(math.prod(each.shape) for each in self._inputs.values())

    def _batches(self, rows: Batch) -> Iterator[Batch]:
        prepared = {key: rows[key] for key in self._data.preprocessor.specs}
        return slices(prepared, max(1, _VALUES_PER_BATCH // self._values_per_row))

    def _training_rows(self, rows: Batch) -> TrainingRows:
        with tf.device("CPU:0"):
            inputs = {
                name: np.concatenate([read(batch) for batch in self._batches(rows)])
                for name, read in self._inputs.items()
            }
        # Other candidates share these arrays, so `fit` gets copies.
        head, targets, weights = self._data.head, rows[TARGET].copy(), rows[WEIGHT].copy()
        return TrainingRows(inputs, targets, weights, head.task.name, head.width, head.loss.name, head.loss.quantile)

    def fit(self, splits: Splits, budget: Budget) -> Outcome:
        rows = splits.train.sample(_MAX_VALUES // self._values_per_row)
        training_rows = self._training_rows(rows)
        with _reporting_failure("fit"):
            state = self._fit(training_rows, self._seed + splits.fold)
        self._state = _storable(state)
        self._predict = self._trace()
        return Outcome(
            parameters=sum(each.size for each in self._state),
            sampled_rows=size_of(rows) if size_of(rows) < splits.train.count else 0,
        )

    def _trace(self) -> tf.types.experimental.ConcreteFunction:
        module = ArrayModule(self._logits, self._state, self._data)
        with _reporting_failure("logits"):
            traced = tf.function(module.__call__, autograph=False).get_concrete_function(self._data.preprocessor.specs)
        if any(node.op in PYTHON_OPERATIONS for node in nodes_of(traced)):
            raise TrainingFailed(
                "Its `logits` calls Python.",
                expected="TensorFlow operations alone, since a SavedModel runs without your code",
                found="tf.numpy_function or tf.py_function",
            )
        return traced

    def logits(self, rows: Batch) -> np.ndarray:
        with tf.device("CPU:0"), _reporting_failure("logits"):
            logits = np.concatenate([self._predict(batch) for batch in self._batches(rows)])
        expected = (size_of(rows), self._data.head.width)
        if logits.shape != expected:
            raise TrainingFailed(
                "Its `logits` has the wrong shape.",
                expected=f"[rows, outputs], here {list(expected)}",
                found=str(list(logits.shape)),
            )
        if not np.isfinite(logits).all():
            raise TrainingFailed("Its `logits` gives NaN or infinity.")
        return logits

    def state(self) -> list[np.ndarray]:
        return self._state


def _storable(state: object) -> list[np.ndarray]:
    arrays = [np.array(each) for each in state] if isinstance(state, list | tuple) else None
    if arrays is None or any(each.dtype.hasobject for each in arrays):
        raise TrainingFailed(
            "Its `fit` returned a state that cannot be stored.",
            expected="a list of NumPy arrays of numbers, since nothing is pickled",
            found=type(state).__name__ if arrays is None else "a list that holds Python objects",
        )
    return arrays
