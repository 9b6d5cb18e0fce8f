"""Tracing and running a user's model as training and the export will, before either starts.

The checks run the model, because looking at layer types would miss subclasses, lambdas and nested models.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.core.gpu_diagnosis import cause_of
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.features.encoder import UserInput
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training.array_model import PYTHON_OPERATIONS, nodes_of
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.row_store import Batch

from .final_activation import extreme_outputs, link_for
from .network import Link, Network
from .user_model import UserModel, describe_user_error, title_of

_BATCH_SIZES = (2, 7)
_ROW_LEVELS = np.array([1.0, -1.0, 0.7, -1.3])
"""For the test of rescaling. All of a row's values lie near its level, so that pooling or resizing keeps their size."""
_MIN_SIGNAL = 0.03
_MAX_RATIO = 10

LayerInputs = dict[int, np.ndarray]
"""The input of each layer that has weights, by the layer's id, in the order of their calls."""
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
    nodes, model = nodes_of(serving), network.model
    if calls := [node.name for node in nodes if node.op in PYTHON_OPERATIONS]:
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
    model, from_logits, from_penalty = network.model, list[bool](), list[bool]()
    weights = [weight.value for weight in model.trainable_weights]

    def forward_and_backward(batch: Tensors) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        with tf.GradientTape(persistent=True) as tape:
            logits = network.logits(batch, training=True)
            penalty = sum((tf.cast(tf.reduce_sum(each), tf.float32) for each in model.losses), tf.constant(0.0))
        gradients = tape.gradient(logits, weights)
        from_logits[:] = [each is not None for each in gradients]
        from_penalty[:] = [each is not None for each in tape.gradient(penalty, weights)]
        return logits, gradients

    training = tf.function(forward_and_backward, autograph=False).get_concrete_function(network.specs)
    for batch in batches:
        training(batch)
    if not any(from_logits):
        raise ModelError(
            f"{title} cannot learn: no gradient reaches a trainable weight.",
            fix="give it a trainable layer, with only differentiable operations after that",
        )
    reached = zip(model.trainable_weights, from_logits, from_penalty, strict=True)
    if unreached := [weight.path for weight, *paths in reached if not any(paths)]:
        network.warnings.append(
            f"No gradient reaches {counted(len(unreached), 'trainable weight')}: {listed(unreached)}. "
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
            fix="fix that layer; in convolutions and pooling, keep the channels last",
        ) from error


def _has_own_weights(layer: keras.layers.Layer) -> bool:
    # A recurrent layer may use its cell's weights without calling the cell.
    own = layer.weights if hasattr(layer, "cell") else layer._trainable_variables + layer._non_trainable_variables
    return any(weight.trainable or len(weight.shape) > 1 for weight in own)


def _layer_inputs(network: Network, batch: Batch, training: bool) -> LayerInputs:
    recorded: LayerInputs = {}

    def recording(key: int, call: Callable[..., Any]) -> Callable[..., Any]:
        def record(*args: Any, **kwargs: Any) -> Any:
            tensors = [each for each in keras.tree.flatten((args, kwargs)) if isinstance(each, tf.Tensor)]
            if tf.executing_eagerly() and (floats := [each for each in tensors if each.dtype.is_floating]):
                recorded.setdefault(key, np.concatenate([each.numpy().ravel() for each in floats]))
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
    return recorded


def _is_rescaled(plain: LayerInputs, negated: LayerInputs, in_training: LayerInputs) -> bool:
    """Look at the first layer whose input changes when a feature is negated."""
    for layer, values in plain.items():
        other = negated.get(layer, values)
        if other.shape != values.shape or not (changed := values != other).any():
            continue
        signal, centre = np.abs(values - other)[changed] / 2, np.abs(values + other)[changed] / 2
        if np.mean((signal < _MIN_SIGNAL) | (centre > _MAX_RATIO * signal)) > 1 / 3:
            return True
        # Layers that augment pixels act only in training, where they clip to 0..255 or shift by a share of that.
        augmented = in_training.get(layer, values)
        return bool(augmented.min() >= 0 > values.min() or np.abs(augmented).max() > _MAX_RATIO * np.abs(values).max())
    return False


def _rescaling_warnings(network: Network, inputs: Mapping[str, UserInput], prepared: Batch) -> list[str]:
    """Warn of features that the model rescales as though they were raw, found by what reaches its first weights."""
    random = np.random.default_rng(0)
    batch = {key: np.resize(prepared[key], (len(_ROW_LEVELS), *prepared[key].shape[1:])) for key in network.specs}
    scaled = [key for key, spec in network.specs.items() if spec.dtype.is_floating]
    for key in scaled:
        noise = random.uniform(0.8, 1.2, batch[key].shape)
        batch[key] = (noise.T * _ROW_LEVELS).T.astype(batch[key].dtype)
    plain, in_training = _layer_inputs(network, batch, training=False), _layer_inputs(network, batch, training=True)
    warnings = []
    for key in scaled:
        names = [name for name, each in inputs.items() if each.key == key]
        is_image = inputs[names[0]].pixel_moments is not None
        if is_image and network.raw_pixels is not None:
            continue
        if not _is_rescaled(plain, _layer_inputs(network, batch | {key: -batch[key]}, training=False), in_training):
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


def refuse_shared_weights(network: Network, rebuilt: Network, source: UserModel) -> None:
    """Compare two builds of one model. With shared weights, each fold would have trained on its held-out rows."""
    others = {id(weight) for weight in rebuilt.model.trainable_weights}
    if shared := [weight.path for weight in network.model.trainable_weights if id(weight) in others]:
        raise ModelError(
            f"{title_of(source)} trains layers that were made outside it.",
            expected="new weights from each call, so that no fold or candidate starts from what another has learnt",
            found=f"every call shares {listed(shared)}",
            fix="create those layers inside the function, or freeze them with `trainable = False`",
        )


def _batch(network: Network, prepared: Batch, size: int) -> Tensors:
    return {key: tf.constant(np.resize(prepared[key], (size, *prepared[key].shape[1:]))) for key in network.specs}


def _serving(network: Network) -> Traced:
    return tf.function(lambda batch: network.logits(batch)).get_concrete_function(network.specs)


@contextmanager
def _restoring_weights(network: Network, source: UserModel, head: Head) -> Iterator[None]:
    """Explain what the model raises, and restore its weights: the user's function may share them between builds."""
    initial = network.model.get_weights()
    try:
        yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(
            f"{title_of(source)} builds, but fails when it runs.",
            expected=f"logits of shape [rows, {head.width}] for any number of rows",
            found=describe_user_error(error, source),
            fix="fix that layer; inside `call`, take the number of rows from tf.shape(x)[0]",
        ) from error
    finally:
        network.model.set_weights(initial)


def find_link(network: Network, source: UserModel, head: Head, prepared: Batch, serving: Traced | None = None) -> Link:
    """Find what final activation of a new network must be undone, or raise if none can be."""
    with _restoring_weights(network, source, head):
        run, batch = serving or _serving(network), _batch(network, prepared, max(_BATCH_SIZES))
        return link_for(extreme_outputs(network.model, lambda: run(batch)), head, title_of(source))


def dry_run(
    network: Network,
    source: UserModel,
    head: Head,
    inputs: Mapping[str, UserInput],
    prepared: Batch,
    on_real_rows: bool = True,
) -> None:
    """Raise if a new network cannot be trained and exported. Otherwise set its link, and add to its warnings."""
    title, batches = title_of(source), [_batch(network, prepared, size) for size in _BATCH_SIZES]
    with _restoring_weights(network, source, head):
        serving = _serving(network)
        _check_export(serving, network, title)
        _check_runs(network, batches, head, title, on_real_rows)
        if tf.config.list_logical_devices("GPU"):
            _check_runs_on_a_cpu(serving, batches[0], title)
        if on_real_rows:
            network.warnings += _rescaling_warnings(network, inputs, prepared)
        _check_gradients(network, batches, title)
    network.link = find_link(network, source, head, prepared, serving)
    if network.link is not Link.NONE:
        network.notes.append(f"its final {network.link} is undone, since the head takes logits")
