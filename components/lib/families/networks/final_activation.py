"""Detecting the activation that a user's model ends in, from the range of its outputs under extreme weights."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.training.heads import Head

from .network import Link

_MIN_RANGE = 5.0
"""Logits and standardised targets need values this far on both sides of 0."""
_TOLERANCE = 0.01
_GAINS, _OFFSETS, _REPEATS = (1, 300, 2, 10), (1000, 30, 1), 4


def _outputs_under_random_weights(model: keras.Model, run: Callable[[], tf.Tensor]) -> Iterator[np.ndarray]:
    """Weights that start at 0 are redrawn, and the others have their signs flipped at random and are scaled up."""
    random = np.random.default_rng(0)
    # Of the frozen weights only matrices change, since a vector may be a variance, which must stay positive.
    weights = [each for each in model.weights if "float" in each.dtype and (each.trainable or len(each.shape) > 1)]
    initial = [weight.numpy() for weight in weights]
    for _, offset, gain in itertools.product(range(_REPEATS), _OFFSETS, _GAINS):
        for weight, start in zip(weights, initial, strict=True):
            signs = random.choice(np.array([-1, 1], start.dtype), start.shape[-1:])
            weight.assign(start * (signs * gain) if start.any() else np.broadcast_to(signs * offset, start.shape))
        yield run().numpy()


def extreme_outputs(model: keras.Model, run: Callable[[], tf.Tensor]) -> np.ndarray:
    """Return rows of outputs that span the model's range. The model is left with other weights."""
    seen = []
    for outputs in _outputs_under_random_weights(model, run):
        seen.append(outputs[~np.isnan(outputs).any(axis=1)])
        rows = np.concatenate(seen)
        if (rows < -_MIN_RANGE).any(axis=0).all() and (rows > _MIN_RANGE).any(axis=0).all():
            break
    return rows


def _sum_to_one(values: np.ndarray) -> bool:
    return bool((values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=_TOLERANCE))


def _spans(outputs: np.ndarray, low: float, high: float) -> bool:
    return np.allclose([outputs.min(), outputs.max()], [low, high], atol=_TOLERANCE)


def _may_be_unbounded(outputs: np.ndarray) -> bool:
    """Tell outputs that only learnt weights make large, such as scaled cosines, from those that pile up at a bound."""
    _, counts = np.unique(outputs.round(2), return_counts=True)
    return bool(outputs.min() < -1 and outputs.max() > 1 and counts.max() < 0.1 * outputs.size)


def _activation_name(outputs: np.ndarray) -> str:
    low, high = outputs.min(), outputs.max()
    if low == high:
        return "a constant, as a softmax over one value is"
    if _sum_to_one(outputs):
        return "a softmax"
    if _spans(outputs, 0, 1):
        return "a sigmoid"
    if _spans(outputs, -1, 1):
        return "a tanh or the like"
    if high > _MIN_RANGE and low > -_MIN_RANGE:
        return "a relu, a softplus or the like"
    if low < -_MIN_RANGE and high <= 0:
        is_normalised = np.allclose(special.logsumexp(outputs, axis=1), 0, atol=_TOLERANCE)
        return "a log-softmax" if is_normalised else "a log-sigmoid or the like"
    return "a bounded activation"


def _describe_bounds(outputs: np.ndarray) -> str:
    low, high = (np.round(float(bound), 2) + 0.0 for bound in (outputs.min(), outputs.max()))
    if low < -_MIN_RANGE or high > _MIN_RANGE:
        return f"never above {high:g}" if low < -_MIN_RANGE else f"never below {low:g}"
    return f"always {low:g}" if low == high else f"always between {low:g} and {high:g}"


def link_for(outputs: np.ndarray, head: Head, title: str) -> Link:
    """Tell from `extreme_outputs` how they become the head's logits, or raise if they cannot."""
    is_bounded = ~(outputs < -_MIN_RANGE).any(axis=0)
    # A softmax ignores a shift, so for its logits a ceiling does no harm: log-softmax and negated distances have one.
    if head.loss.activation != "softmax":
        is_bounded |= ~(outputs > _MIN_RANGE).any(axis=0)
    if not len(outputs) or not is_bounded.any() or _may_be_unbounded(outputs[:, is_bounded]):
        return Link.NONE
    if head.loss.activation == "softmax" and _sum_to_one(outputs):
        return Link.SOFTMAX
    if head.loss.activation == "sigmoid" and _spans(outputs, 0, 1) and not _sum_to_one(outputs):
        return Link.SIGMOID
    bounded = outputs if is_bounded.mean() > 0.9 else outputs[:, is_bounded]
    which = "outputs" if bounded is outputs else f"{is_bounded.sum()} of {head.width} outputs"
    raise ModelError(
        f"{title} ends in {_activation_name(bounded)}, which does not suit a {head.task.name} head.",
        expected=f"{head.meaning}, {head.loss.logit_range}",
        found=f"{which} that are {_describe_bounds(bounded)}, whatever the weights",
        fix="end the model with keras.layers.Dense(outputs), with no activation",
    )
