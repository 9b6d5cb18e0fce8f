"""The output shapes of a user's model: inferring those that Keras cannot, and matching the last to the head."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shapeline.components.lib.core.contract import Contract, format_shape
from shapeline.components.lib.core.errors import ModelError, explain
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.training.heads import Head

_BATCH_SIZES = (3, 5)


class UnknownShape(ModelError):
    """A layer's output has no one shape per row."""


def _is_known(tensors: Any) -> bool:
    symbolic = [each for each in keras.tree.flatten(tensors) if isinstance(each, keras.KerasTensor)]
    return all(None not in each.shape[1:] for each in symbolic)


def _run(layer: keras.layers.Layer, arguments: Any, batch_size: int) -> Any:
    def ones(each: Any) -> Any:
        if not isinstance(each, keras.KerasTensor):
            return each
        return tf.ones([batch_size if size is None else size for size in each.shape], each.dtype)

    args, kwargs = keras.tree.map_structure(ones, arguments)
    return keras.tree.map_structure(tf.convert_to_tensor, layer.call(*args, **kwargs))


def _infer_shape(layer: keras.layers.Layer, arguments: Any, notes: list[str]) -> Any:
    """Run a layer on two batch sizes to find its output shape, and make the layer state it from now on."""
    first, second = (_run(layer, arguments, size) for size in _BATCH_SIZES)
    for one, other in zip(keras.tree.flatten(first), keras.tree.flatten(second), strict=True):
        keeps_rows = (one.shape[:1], other.shape[:1]) == ([_BATCH_SIZES[0]], [_BATCH_SIZES[1]])
        if not keeps_rows or one.shape[1:] != other.shape[1:]:
            raise UnknownShape(
                f"Layer {layer.name!r} has no shape function, and its output has no one shape per row.",
                expected="[rows, ...] with the other sizes fixed",
                found=f"{list(one.shape)} for {_BATCH_SIZES[0]} rows and {list(other.shape)} for {_BATCH_SIZES[1]}",
                fix="keep the batch as the first axis and pad the others, then state the shape with tf.ensure_shape",
            )
    specs = keras.tree.map_structure(lambda each: keras.KerasTensor((None, *each.shape[1:]), each.dtype.name), first)
    call = layer.call

    def call_with_shape(*args: Any, **kwargs: Any) -> Any:
        return keras.tree.map_structure(
            lambda out, spec: tf.ensure_shape(out, spec.shape), call(*args, **kwargs), specs
        )

    layer.call = call_with_shape
    shapes = ", ".join(format_shape(spec.shape[1:]) for spec in keras.tree.flatten(specs))
    notes.append(f"layer {layer.name!r} has no shape function; running it gave {shapes}")
    return specs


@contextmanager
def inferring_unknown_shapes(notes: list[str]) -> Iterator[None]:
    """While a user's function builds its model, infer each output shape that Keras cannot."""
    layer_class = keras.layers.Layer
    original = layer_class.compute_output_spec

    def compute_output_spec(layer: keras.layers.Layer, *args: Any, **kwargs: Any) -> Any:
        try:
            specs = original(layer, *args, **kwargs)
        except UnknownShape:
            raise
        except Exception as error:
            try:
                return _infer_shape(layer, (args, kwargs), notes)
            except UnknownShape:
                raise
            except Exception:
                # The layer fails on real tensors too, so Keras's own error is the more useful one.
                raise error from None
        if _is_known(specs) or not _is_known((args, kwargs)):
            return specs
        return _infer_shape(layer, (args, kwargs), notes)

    layer_class.compute_output_spec = compute_output_spec
    try:
        yield
    finally:
        layer_class.compute_output_spec = original


def _fits(output: keras.KerasTensor, width: int) -> bool:
    return tuple(output.shape[1:]) == (width,) or (len(output.shape) == 1 and width == 1)


def _mismatch(model: keras.Model, head: Head, labels: list[str]) -> str:
    shapes = [tuple(output.shape[1:]) for output in model.outputs]
    fix = f"end the model with keras.layers.Dense(outputs), where outputs, the second argument, is {head.width}"
    if len(shapes) > 1 and len(labels) > 1:
        fix += f";\nor give it one output for each of {listed(labels)}, as wide as that label"
    return explain(
        f"The model's output does not fit the {head.task.name} head.",
        expected=f"shape [{head.width}]: {head.meaning}",
        found=" and ".join(f"shape {format_shape(shape)}" for shape in shapes),
        fix=f"pool or flatten first, and {fix}" if len(shapes[0]) > 1 else fix,
    )


def _output_order(model: keras.Model, labels: list[str], warnings: list[str], problems: list[str]) -> list[int]:
    """Return the index of each label's output among the model's flattened outputs."""
    if isinstance(model.output, Mapping):
        names = keras.tree.flatten({key: key for key in model.output})
    else:
        names = list(model.output_names)
    if set(names) == set(labels):
        return [names.index(label) for label in labels]
    is_out_of_order = any(name in labels and name != label for name, label in zip(names, labels, strict=False))
    if isinstance(model.output, Mapping) or is_out_of_order:
        problems.append(
            explain(
                "The model's outputs are not named after the labels.",
                expected=listed(labels),
                found=listed(names),
                fix="return them as a dict by the label's name",
            )
        )
    else:
        warnings.append(f"Its outputs are taken to be {listed(labels)}, in that order. A dict by label would say so.")
    return list(range(len(labels)))


def output_joiner(
    model: keras.Model, contract: Contract, head: Head, warnings: list[str], problems: list[str]
) -> Callable[[object], tf.Tensor]:
    """Return the function from what the model returns to float32 [rows, head.width], or add why there is none."""
    by_label = head.task.logits_by_label(contract)
    order, widths = [0], [head.width]
    if len(model.outputs) == len(by_label) > 1:
        order, widths = _output_order(model, list(by_label), warnings, problems), list(by_label.values())
    parts = list(zip(order, widths, strict=True))
    if len(model.outputs) != len(parts) or not all(_fits(model.outputs[index], width) for index, width in parts):
        problems.append(_mismatch(model, head, list(by_label)))

    def join(outputs: object) -> tf.Tensor:
        flat = keras.tree.flatten(outputs)
        return tf.concat([tf.reshape(tf.cast(flat[index], tf.float32), [-1, width]) for index, width in parts], axis=1)

    return join
