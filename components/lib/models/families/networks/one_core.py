"""Running a traced function on one core, whatever the size of TensorFlow's thread pools.

Splitting a small network's operations over threads doubles their CPU time and saves almost no waiting. The pools are
fixed for the whole process, and only tf.data can limit them for one function, so the function runs as a dataset's map.
"""

from collections.abc import Callable

import numpy as np

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.features.raw import Specs, Tensors


def _options() -> tf.data.Options:
    options = tf.data.Options()
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = 1
    # Each call must run exactly once, and only when it is asked for: nothing may be prefetched or run in parallel.
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_warm_start = False
    return options


def on_one_core(function: Callable[[Tensors], tf.Tensor], specs: Specs) -> Callable[[dict[str, np.ndarray]], tf.Tensor]:
    """Trace a function of a dict of tensors, and return the means to call it."""
    slots = {
        key: tf.Variable(tf.zeros([size or 0 for size in spec.shape], spec.dtype), shape=spec.shape, trainable=False)
        for key, spec in specs.items()
    }

    @tf.autograph.experimental.do_not_convert
    def call_on_slots(_: tf.Tensor) -> tf.Tensor:
        return function({key: slot.value() for key, slot in slots.items()})

    calls = iter(tf.data.Dataset.range(1 << 62).map(call_on_slots).with_options(_options()))

    def call(arguments: dict[str, np.ndarray]) -> tf.Tensor:
        for key, slot in slots.items():
            tf.raw_ops.AssignVariableOp(resource=slot.handle, value=tf.constant(arguments[key]))
        return next(calls)

    return call


def on_plain_kernels(
    function: Callable[[Tensors], tf.Tensor], specs: Specs
) -> Callable[[dict[str, np.ndarray]], tf.Tensor]:
    """As `on_one_core`, for a loop of operations so small that oneDNN takes longer to share them out than to do them.

    Traced for this executor, a loop stays a function of its own, whose operations are not rewritten for oneDNN.
    """
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        return on_one_core(function, specs)
