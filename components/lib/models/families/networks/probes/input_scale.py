"""Models that rescale a feature as though it were raw, found by what reaches their first weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.models.base.row_store import Batch
from shapeline.components.lib.models.families.networks.network import Network
from shapeline.components.lib.models.features.encoder import UserInput

_LEVELS = np.array([1.0, -1.0, 0.7, -1.3])
"""One for each row. All of a row's values lie near its level, so that pooling or resizing keeps their size."""
_FAINT = 0.03
_FAR = 10

Arrivals = dict[int, np.ndarray]
"""What each layer with weights got, by the layer's id, in the order of their calls."""


def _has_own_weights(layer: keras.layers.Layer) -> bool:
    # A recurrent layer may use its cell's weights without calling the cell.
    own = layer.weights if hasattr(layer, "cell") else layer._trainable_variables + layer._non_trainable_variables
    return any(weight.trainable or len(weight.shape) > 1 for weight in own)


def _arrivals(network: Network, batch: Batch, training: bool) -> Arrivals:
    arrivals: Arrivals = {}

    def recording(key: int, call: Callable[..., Any]) -> Callable[..., Any]:
        def record(*args: Any, **kwargs: Any) -> Any:
            tensors = [each for each in keras.tree.flatten((args, kwargs)) if isinstance(each, tf.Tensor)]
            if tf.executing_eagerly() and (floats := [each for each in tensors if each.dtype.is_floating]):
                arrivals.setdefault(key, np.concatenate([each.numpy().ravel() for each in floats]))
            return call(*args, **kwargs)

        return record

    calls = [(layer, layer.call) for layer in network.model._flatten_layers() if _has_own_weights(layer)]
    try:
        for layer, call in calls:
            layer.call = recording(id(layer), call)
        network.logits({key: tf.constant(values) for key, values in batch.items()}, training)
    finally:
        for layer, call in calls:
            layer.call = call
    return arrivals


def _is_rescaled(plain: Arrivals, negated: Arrivals, in_training: Arrivals) -> bool:
    """Judge the first layer that notices when a feature is negated."""
    for layer, values in plain.items():
        other = negated.get(layer, values)
        if other.shape != values.shape or not (moved := values != other).any():
            continue
        signal, centre = np.abs(values - other)[moved] / 2, np.abs(values + other)[moved] / 2
        if np.mean((signal < _FAINT) | (centre > _FAR * signal)) > 1 / 3:
            return True
        # Layers that augment pixels act only in training, where they clip to 0..255 or shift by a share of that.
        augmented = in_training.get(layer, values)
        return bool(augmented.min() >= 0 > values.min() or np.abs(augmented).max() > _FAR * np.abs(values).max())
    return False


def scale_warnings(network: Network, inputs: Mapping[str, UserInput], prepared: Batch) -> list[str]:
    random = np.random.default_rng(0)
    batch = {key: np.resize(prepared[key], (len(_LEVELS), *prepared[key].shape[1:])) for key in network.specs}
    scaled = [key for key, spec in network.specs.items() if spec.dtype.is_floating]
    for key in scaled:
        noise = random.uniform(0.8, 1.2, batch[key].shape)
        batch[key] = (noise.T * _LEVELS).T.astype(batch[key].dtype)
    plain, in_training = _arrivals(network, batch, training=False), _arrivals(network, batch, training=True)
    warnings = []
    for key in scaled:
        names = [name for name, each in inputs.items() if each.key == key]
        is_image = inputs[names[0]].pixel_moments is not None
        if is_image and network.raw_pixels is not None:
            continue
        if not _is_rescaled(plain, _arrivals(network, batch | {key: -batch[key]}, training=False), in_training):
            continue
        if is_image:
            warnings.append(
                f"It seems to expect pixels from 0 to 255, but {listed(names)} arrives standardised. "
                "Set `model.raw_pixels = True` before you return the model, or False to keep them standardised."
            )
        else:
            warnings.append(
                f"It seems to rescale {listed(names)} as raw values, but they arrive scaled to about -3 to 3. "
                "Remove its own rescaling or normalisation."
            )
    return warnings
