"""Tracing and running a user's model as training and the export will, before either starts."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.models.base.gpu_diagnosis import cause_of
from shapeline.components.lib.models.base.heads import Head
from shapeline.components.lib.models.base.row_store import Batch
from shapeline.components.lib.models.families.networks.network import Link, Network
from shapeline.components.lib.models.families.networks.recurrent import nodes_of
from shapeline.components.lib.models.families.networks.user_model import UserModel, plain_failure, title_of
from shapeline.components.lib.models.features.encoder import UserInput
from shapeline.components.lib.models.features.raw import Tensors

from .input_scale import scale_warnings
from .output_range import extreme_outputs, link_for

_PYTHON_OPERATIONS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_BATCH_SIZES = (2, 7)

Traced: TypeAlias = tf.types.experimental.ConcreteFunction


def _layers_of(operations: Iterable[str], model: keras.Model) -> str:
    """List the layers that made the operations of these names."""
    names = sorted((layer.name for layer in model._flatten_layers(include_self=False)), key=len, reverse=True)
    # Keras scopes a layer's operations by its name, to which TensorFlow may add a suffix.
    owners = {
        next((name for scope in reversed(path.split("/")) for name in names if scope.startswith(name)), model.name)
        for path in operations
    }
    return listed(sorted(owners))


def _needs_a_gpu(operation: str) -> bool:
    # TensorFlow has no public list of an operation's kernels.
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op

    devices = {kernel.device_type for kernel in get_registered_kernels_for_op(operation).kernel}
    return "GPU" in devices and devices.isdisjoint({"CPU", "DEFAULT", "XLA_CPU_JIT"})


def _check_export(serving: Traced, network: Network, title: str) -> None:
    nodes, model = list(nodes_of(serving)), network.model
    if calls := [node.name for node in nodes if node.op in _PYTHON_OPERATIONS]:
        raise ModelError(
            f"{title} cannot be exported: layer {_layers_of(calls, model)} calls Python.",
            expected="TensorFlow operations alone, since a SavedModel runs without your code",
            found="; ".join(["tf.numpy_function or tf.py_function", *network.notes]),
            fix="write the layer with tf or keras.ops, or compute the value beforehand as a column of the data",
        )
    for_gpus = set(filter(_needs_a_gpu, {node.op for node in nodes}))
    if calls := [node.name for node in nodes if node.op in for_gpus]:
        raise ModelError(
            f"{title} cannot be exported: layer {_layers_of(calls, model)} runs only on a GPU.",
            expected="operations that a CPU runs too, since the model is evaluated and may be served on one",
            found=listed(sorted(for_gpus)),
            fix="use one of Keras's own layers in its place",
        )
    tracked = {id(variable.value.handle) for variable in model.variables}
    readers = [
        reader.name
        for outer, inner in serving.graph.captures
        if outer.dtype == tf.resource and id(outer) not in tracked
        for reader in inner.consumers()
    ]
    if readers:
        raise ModelError(
            f"{title} cannot be trained or exported: layer {_layers_of(readers, model)} uses state that is no weight.",
            expected="all state among the model's variables",
            found="a tf.Variable, a lookup table, a random generator, or a layer that the model does not hold",
            fix="make variables with self.add_weight, and keep layers and seed generators as attributes of a layer;\n"
            "categories and words need no lookup, as they arrive encoded",
        )


def _check_gradients(network: Network, batches: Iterable[Tensors], title: str) -> None:
    model, taught, penalised = network.model, list[bool](), list[bool]()
    weights = [weight.value for weight in model.trainable_weights]

    def forward_and_back(batch: Tensors) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        with tf.GradientTape(persistent=True) as tape:
            logits = network.logits(batch, training=True)
            penalty = sum((tf.cast(tf.reduce_sum(each), tf.float32) for each in model.losses), tf.constant(0.0))
        gradients = tape.gradient(logits, weights)
        taught[:] = [each is not None for each in gradients]
        penalised[:] = [each is not None for each in tape.gradient(penalty, weights)]
        return logits, gradients

    training = tf.function(forward_and_back, autograph=False).get_concrete_function(network.specs)
    for batch in batches:
        training(batch)
    if not any(taught):
        raise ModelError(
            f"{title} cannot learn: no gradient reaches a trainable weight.",
            fix="give it a trainable layer, with only differentiable operations after that",
        )
    reached = zip(model.trainable_weights, taught, penalised, strict=True)
    if idle := [weight.path for weight, *ways in reached if not any(ways)]:
        network.warnings.append(
            f"No gradient reaches {counted(len(idle), 'trainable weight')}: {listed(idle)}. "
            "Use only differentiable operations after them, or set `trainable = False` on their layers."
        )


def _check_runs(network: Network, batches: Iterable[Tensors], head: Head, title: str, on_real_rows: bool) -> None:
    # The graph optimiser can remove a faulty reshape that the export keeps, so these runs are eager.
    few, more = (network.logits(batch).numpy() for batch in batches)
    for size, logits in zip(_BATCH_SIZES, (few, more), strict=True):
        if logits.shape != (size, head.width):
            raise ValueError(f"{size} rows gave logits of shape {list(logits.shape)}")
    if np.isnan(more).any():
        if on_real_rows:
            raise ModelError(
                f"{title} gives NaN before it has trained.",
                found=f"NaN for {np.isnan(more).any(axis=1).sum()} of {len(more)} rows",
                fix="features arrive scaled, with zeros and negative values; guard any log, root or division",
            )
    elif not np.allclose(few, more[: len(few)], atol=1e-4 + 0.02 * np.abs(more).max()):
        network.warnings.append(
            "A row's prediction changes from call to call, or with the rows beside it. "
            "Look for a layer called with `training=True`, or an operation along axis 0."
        )


def _check_runs_on_a_cpu(serving: Traced, batch: Tensors, title: str) -> None:
    """Some operations take arguments on a GPU that they refuse on a CPU, and Keras uses them where it sees a GPU."""
    try:
        with tf.device("CPU:0"):
            serving(batch)
    except tf.errors.OpError as error:
        raise ModelError(
            f"{title} runs on a GPU, but its export would fail on a CPU.",
            found=cause_of(error),
            fix="mend that layer; in convolutions and pooling, keep the channels last",
        ) from error


def _batch(network: Network, prepared: Batch, size: int) -> Tensors:
    return {key: tf.constant(np.resize(prepared[key], (size, *prepared[key].shape[1:]))) for key in network.specs}


def _serving(network: Network) -> Traced:
    return tf.function(lambda batch: network.logits(batch)).get_concrete_function(network.specs)


@contextmanager
def _trial_run(network: Network, source: UserModel, head: Head) -> Iterator[None]:
    """Explain what the model raises, and put back its weights: the user's function may share them between builds."""
    initial = network.model.get_weights()
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{title_of(source)} builds, but fails when it runs.",
            expected=f"logits of shape [rows, {head.width}] for any number of rows",
            found=plain_failure(error, source),
            fix="mend that layer; inside `call`, take the number of rows from tf.shape(x)[0]",
        ) from error
    finally:
        network.model.set_weights(initial)


def find_link(network: Network, source: UserModel, head: Head, prepared: Batch, serving: Traced | None = None) -> Link:
    """Find what final activation of a new network must be undone, or raise if none can be."""
    with _trial_run(network, source, head):
        run, batch = serving or _serving(network), _batch(network, prepared, max(_BATCH_SIZES))
        return link_for(extreme_outputs(network.model, lambda: run(batch)), head, title_of(source))


def rehearse(
    network: Network,
    source: UserModel,
    head: Head,
    inputs: Mapping[str, UserInput],
    prepared: Batch,
    on_real_rows: bool = True,
) -> None:
    """Raise if a new network cannot be trained and exported. Otherwise set its link, and add to its warnings."""
    title, batches = title_of(source), [_batch(network, prepared, size) for size in _BATCH_SIZES]
    with _trial_run(network, source, head):
        serving = _serving(network)
        _check_export(serving, network, title)
        _check_runs(network, batches, head, title, on_real_rows)
        if tf.config.list_logical_devices("GPU"):
            _check_runs_on_a_cpu(serving, batches[0], title)
        if on_real_rows:
            network.warnings += scale_warnings(network, inputs, prepared)
        _check_gradients(network, batches, title)
    network.link = find_link(network, source, head, prepared, serving)
    if network.link is not Link.NONE:
        network.notes.append(f"its final {network.link} is undone, since the head takes logits")
