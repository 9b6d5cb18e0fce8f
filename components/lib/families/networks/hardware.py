"""Fitting a network to the hardware: one CPU core or all, one GPU or several, and cuDNN."""

import math
from collections.abc import Callable, Iterable, Sequence

from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.features.raw import Specs, Tensors
from shapeline.components.lib.training.array_model import nodes_of
from shapeline.components.lib.training.row_store import Batch

from .network import Network

Compile = Callable[[Callable[[Tensors], tf.Tensor], Specs], Callable[[Batch], tf.Tensor]]
"""Traces a function of a dict of tensors."""

_MAX_MULTIPLICATIONS_ON_ONE_CORE = 2e8
"""In one step."""
_MIN_MULTIPLICATIONS_PER_REPLICA = 5e9
"""In a forward pass. With the backward pass, they take 3 ms at 10 TFLOP/s."""
_MIN_MULTIPLICATIONS_PER_WEIGHT = 5e3
"""A weight's gradient takes as long to cross a 10 GB/s bus, there and back, as 1,300 multiplications take to train."""


def on_all_threads(function: Callable[[Tensors], tf.Tensor], specs: Specs) -> Callable[[Batch], tf.Tensor]:
    traced = tf.function(lambda tensors: function(tensors), autograph=False).get_concrete_function(specs)
    return lambda arguments: traced({key: tf.constant(arguments[key]) for key in specs})


def _single_threaded() -> tf.data.Options:
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = 1
    # Each call must run exactly once, and only when it is asked for: nothing may be prefetched or run in parallel.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_warm_start = False
    return options


def on_one_core(function: Callable[[Tensors], tf.Tensor], specs: Specs) -> Callable[[Batch], tf.Tensor]:
    """Trace a function to run on one core, whatever the size of TensorFlow's thread pools.

    Splitting a small network's operations over threads doubles their CPU time and saves almost no wall time. The pools
    are fixed for the process, and only tf.data can limit them for one function, so it runs as a dataset's map.
    """
    slots = {
        key: tf.Variable(tf.zeros([size or 0 for size in spec.shape], spec.dtype), shape=spec.shape, trainable=False)
        for key, spec in specs.items()
    }

    @tf.autograph.experimental.do_not_convert
    def call_on_slots(_: tf.Tensor) -> tf.Tensor:
        return function({key: slot.value() for key, slot in slots.items()})

    calls = iter(tf.data.Dataset.range(1 << 62).map(call_on_slots).with_options(_single_threaded()))

    def call(arguments: Batch) -> tf.Tensor:
        for key, slot in slots.items():
            tf.raw_ops.AssignVariableOp(resource=slot.handle, value=tf.constant(arguments[key]))
        return next(calls)

    return call


def is_faster_on_one_core(model: keras.Model, batch_size: int) -> bool:
    kernels = [weight for weight in model.trainable_weights if "kernel" in weight.name]
    return sum(math.prod(weight.shape) for weight in kernels) * batch_size < _MAX_MULTIPLICATIONS_ON_ONE_CORE


def _kernel_positions(layer: keras.Layer) -> float:
    """Count the pixels or steps of a row at which a layer applies its kernel."""
    shape = (layer.get_build_config() or {}).get("input_shape") or ()
    axes = shape[2:] if getattr(layer, "data_format", "") == "channels_first" else shape[1:-1]
    strides = getattr(layer, "strides", ())
    sizes = [size for size in axes if isinstance(size, int)]
    return math.prod(sizes) / math.prod(strides if isinstance(strides, tuple) else ())


def multiplications_per_row(model: keras.Model) -> float:
    """A recurrent cell counts once: its steps run one after another, and more GPUs do not shorten them."""
    return sum(
        math.prod(weight.shape) * _kernel_positions(layer)
        for layer in model._flatten_layers()
        if not any(layer._flatten_layers(include_self=False))
        for weight in layer.weights
        if "kernel" in weight.name
    )


def should_mirror(model: keras.Model, batch_size: int, replicas: int) -> bool:
    """Tell whether a replica's share of a step keeps a GPU busy, and takes far longer than the all-reduce."""
    share = multiplications_per_row(model) * batch_size / replicas
    weights = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    return share >= max(_MIN_MULTIPLICATIONS_PER_REPLICA, _MIN_MULTIPLICATIONS_PER_WEIGHT * weights * replicas)


def _set_cudnn(layers: Iterable[keras.Layer], choice: str | bool) -> None:
    for layer in layers:
        layer.use_cudnn = choice


def turn_cudnn_off(model: keras.Model) -> Sequence[keras.Layer]:
    """Return the layers that had it on.

    Keras traces cuDNN's kernel into LSTM and GRU layers whenever a GPU is visible. No CPU can run it, so every model
    is built with it off, and only training on a GPU turns it back on.
    """
    layers = [layer for layer in model._flatten_layers() if getattr(layer, "use_cudnn", False)]
    _set_cudnn(layers, False)
    return layers


def turn_cudnn_on_unless_masked(network: Network) -> None:
    """cuDNN rejects a mask with a gap or an empty row, and both occur in real data."""
    if not network.cudnn_layers:
        return
    _set_cudnn(network.cudnn_layers, "auto")
    training = tf.function(lambda batch: network.logits(batch, training=True), autograph=False)
    # Keras asserts that each mask suits cuDNN. Nothing else shows the masks within a subclassed layer.
    if any(node.op == "Assert" for node in nodes_of(training.get_concrete_function(network.specs))):
        _set_cudnn(network.cudnn_layers, False)
