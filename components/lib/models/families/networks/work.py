"""How much arithmetic a network's step holds, which decides how many cores or GPUs it can keep busy."""

import math

from shapeline.components.lib.core.frameworks import keras

from .network import Network

_LIGHT_STEP = 2e8
"""A step with fewer multiplications than this is faster on one core."""
_TINY_STEP = 4e6
"""And with fewer than this, it is faster without oneDNN."""
_BUSY_REPLICA = 5e9
"""Multiplications in a forward pass. With the backward pass, they take 3 ms at 10 TFLOP/s."""
_WORK_FOR_EACH_WEIGHT = 5e3
"""A weight's gradient takes as long to cross a 10 GB/s bus, there and back, as 1,300 multiplications take to train."""


def _multiplications(network: Network, batch_size: int) -> int:
    matrices = [weight for weight in network.model.trainable_weights if "kernel" in weight.name]
    return sum(math.prod(weight.shape) for weight in matrices) * batch_size


def is_light(network: Network, batch_size: int) -> bool:
    return _multiplications(network, batch_size) < _LIGHT_STEP


def is_tiny(network: Network, batch_size: int) -> bool:
    return _multiplications(network, batch_size) < _TINY_STEP


def _places(layer: keras.Layer) -> float:
    """Count the pixels or steps of a row at which a layer applies its kernel."""
    shape = (layer.get_build_config() or {}).get("input_shape") or ()
    axes = shape[2:] if getattr(layer, "data_format", "") == "channels_first" else shape[1:-1]
    strides = getattr(layer, "strides", ())
    sizes = [size for size in axes if isinstance(size, int)]
    return math.prod(sizes) / math.prod(strides if isinstance(strides, tuple) else ())


def multiplications_per_row(model: keras.Model) -> float:
    """A recurrent cell counts once: its steps run one after another, and more GPUs do not shorten them."""
    return sum(
        math.prod(weight.shape) * _places(layer)
        for layer in model._flatten_layers()
        if not any(layer._flatten_layers(include_self=False))
        for weight in layer.weights
        if "kernel" in weight.name
    )


def mirroring_pays(model: keras.Model, batch_size: int, replicas: int) -> bool:
    """Tell whether a replica's share of a step keeps a GPU busy, and far outlasts gathering all their gradients."""
    share = multiplications_per_row(model) * batch_size / replicas
    weights = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    return share >= max(_BUSY_REPLICA, _WORK_FOR_EACH_WEIGHT * weights * replicas)
