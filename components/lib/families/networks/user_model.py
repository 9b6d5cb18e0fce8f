"""Building a user's Keras model, and matching its inputs to the features."""

import math
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shapeline.components.lib.core.contract import Contract, format_shape
from shapeline.components.lib.core.errors import ModelError, explain, suggestion
from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.core.user_code import code_digest, describe_failure, load_function, split_reference
from shapeline.components.lib.features.encoder import UserInput
from shapeline.components.lib.features.preprocessor import Preprocessor
from shapeline.components.lib.features.raw import Tensors
from shapeline.components.lib.training.heads import Head

from .hardware import turn_cudnn_off
from .network import Network
from .user_shapes import inferring_unknown_shapes, output_joiner

Feeder = Callable[[Tensors], tf.Tensor]


@dataclass(frozen=True)
class UserModel:
    """A user's function from the inputs and the number of outputs to a Keras model."""

    build: Callable[[dict[str, keras.KerasTensor], int], object]
    reference: str
    """The `file.py:function` that it came from, for messages."""
    identity: str
    """Changes when the model may have."""

    @property
    def key(self) -> tuple[str, str]:
        """Equal for two loads of one function, which `build` is not."""
        return self.reference, self.identity


class BuildFailed(ModelError):
    """The user's function raised."""


def user_model_at(reference: str) -> UserModel:
    return UserModel(load_function(reference), reference, code_digest(reference))


def title_of(source: UserModel) -> str:
    file, function = split_reference(source.reference)
    return f"{file.rpartition('/')[2]}:{function}"


def describe_user_error(error: Exception, source: UserModel) -> str:
    """Say what the user's code raised, without the colours and the argument dumps that Keras adds."""
    text = re.sub(r"\x1b\[\d+m", "", describe_failure(error, source.reference)).partition("Arguments received by")[0]
    return "\n".join(line for line in text.splitlines() if line.strip())[:1000]


def _symbolic_inputs(inputs: Mapping[str, UserInput]) -> dict[str, keras.KerasTensor]:
    symbolic = {}
    for index, (name, each) in enumerate(inputs.items()):
        # Keras refuses "/" in a name, and TensorFlow much else.
        is_plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_.-]*", name)
        symbolic[name] = keras.Input(each.shape, dtype=each.dtype, name=name if is_plain else f"feature_{index}_")
        symbolic[name].vocabulary_size = each.vocabulary_size
    return symbolic


def _single_input(inputs: Mapping[str, UserInput]) -> tuple[str, UserInput, Feeder]:
    """Return what a model with one unnamed input reads: the only feature, or all features in one vector."""
    if len(inputs) == 1:
        [(name, only)] = inputs.items()
        return f"Feature {name!r}", only, only
    sizes = [math.prod(each.shape) for each in inputs.values()]

    def feed(prepared: Tensors) -> tf.Tensor:
        parts = [tf.reshape(each(prepared), [-1, size]) for each, size in zip(inputs.values(), sizes, strict=True)]
        return tf.concat([tf.cast(part, tf.float32) for part in parts], axis=1)

    fitted = (0,) if any(each.fitted_axes for each in inputs.values()) else ()
    return "The vector of all features", UserInput("", feed, (sum(sizes),), "", fitted_axes=fitted), feed


def _as_model(built: object, symbolic: dict[str, keras.KerasTensor], inputs: Mapping[str, UserInput]) -> keras.Model:
    """Make a functional model of whatever the function returned."""
    if isinstance(built, keras.Model) and built.built and getattr(built, "inputs", None):
        return keras.Model(built.inputs[0], built.outputs[0]) if isinstance(built, keras.Sequential) else built
    if isinstance(built, keras.Sequential):
        _, whole, _ = _single_input(inputs)
        vector = keras.Input(whole.shape, dtype=whole.dtype)
        return keras.Model(vector, built(vector))
    outputs = built(symbolic) if isinstance(built, keras.layers.Layer) else built
    todo = keras.tree.flatten(outputs)
    if not todo or not all(isinstance(output, keras.KerasTensor) for output in todo):
        raise ModelError(
            "The model function must return a Keras model.",
            found=type(outputs).__name__,
            fix="end it with `return keras.Model(inputs, logits)`",
        )
    reached = set()
    while todo:
        if id(tensor := todo.pop()) not in reached:
            reached.add(id(tensor))
            operation, node, _ = tensor._keras_history
            todo.extend(operation._inbound_nodes[node].input_tensors)
    return keras.Model([tensor for tensor in symbolic.values() if id(tensor) in reached], outputs)


def _fits(wanted: tuple[int | None, ...], given: UserInput, on_real_rows: bool) -> bool:
    sizes = list(given.known_shape(on_real_rows))
    if len(wanted) != len(sizes):
        wanted, sizes = tuple(size for size in wanted if size != 1), [size for size in sizes if size != 1]
    return len(wanted) == len(sizes) and all(
        None in pair or pair[0] == pair[1] for pair in zip(wanted, sizes, strict=True)
    )


def _feeder(
    tensor: keras.KerasTensor,
    is_only: bool,
    symbolic: dict[str, keras.KerasTensor],
    inputs: Mapping[str, UserInput],
    on_real_rows: bool,
    problems: list[str],
) -> Feeder:
    """Find what feeds one of the model's inputs, or add to the problems why nothing can."""
    keys = {name for name, ours in symbolic.items() if ours is tensor} or {tensor.name} & set(inputs)
    feed: Feeder
    if keys:
        [name] = keys
        subject, given, feed, fix = f"Feature {name!r}", inputs[name], inputs[name], f"inputs[{name!r}]"
    elif is_only:
        (subject, given, feed), fix = _single_input(inputs), "the inputs that the function gets"
    else:
        problems.append(
            explain(f"The model's input {tensor.name!r} is no feature.", fix=suggestion(tensor.name, inputs))
        )
        return dict
    wanted = tuple(tensor.shape[1:])
    if tensor.dtype == "string" or not _fits(wanted, given, on_real_rows):
        problems.append(
            explain(
                f"{subject} does not fit the model's input {tensor.name!r}.",
                expected=f"an input of shape {format_shape(given.shape)} and dtype {given.dtype}, as in the data",
                found=f"an input of shape {format_shape(wanted)} and dtype {tensor.dtype}",
                fix=f"build on {fix}, or use keras.Input(shape={given.shape})",
            )
        )
    if len(wanted) == len(given.shape):
        return lambda prepared: tf.cast(feed(prepared), tensor.dtype)
    sizes = iter(size for size in given.shape if size != 1)
    shape = [1 if size == 1 else next(sizes, 1) for size in wanted]
    return lambda prepared: tf.reshape(tf.cast(feed(prepared), tensor.dtype), [-1, *shape])


def _unused_settings(built: object, head: Head) -> list[str]:
    """Warn of settings that only `keras.Model.fit` would use."""
    if not isinstance(built, keras.Model):
        return []
    unused = ["the loss and the optimizer that it was compiled with"] if built.compiled else []
    unused += [
        f"its own {method}"
        for method in ("train_step", "compute_loss")
        if getattr(type(built), method) is not getattr(keras.Model, method)
    ]
    return [
        f"Training does not use {each}: it runs AdamW on the {head.loss.title}. "
        "Set train.learning_rate or train.class_weights, or call `add_loss` in a layer."
        for each in unused
    ]


def _with_raw_pixels(inputs: Mapping[str, UserInput], notes: list[str], problems: list[str]) -> dict[str, UserInput]:
    if all(each.pixel_moments is None for each in inputs.values()):
        problems.append(
            explain(
                "The model asks for raw pixels, but no feature is an image.",
                fix="give the feature `kind: image` under `features`, or leave `raw_pixels` unset",
            )
        )
    notes.append("it gets the pixels as they are stored")
    return {name: each.with_raw_pixels() for name, each in inputs.items()}


def build_user_model(
    source: UserModel, preprocessor: Preprocessor, contract: Contract, head: Head, on_real_rows: bool = True
) -> Network:
    """Build the model, or raise with every way in which it does not fit. Its `link` is set later, by a dry run.

    `on_real_rows` is false when the preprocessing was fitted on synthetic rows, whose sizes are placeholders.
    """
    inputs, notes, problems = preprocessor.user_inputs(), list[str](), list[str]()
    symbolic = _symbolic_inputs(inputs)
    try:
        with inferring_unknown_shapes(notes), warnings.catch_warnings():
            # Keras warns where a feature's name had to change to be an input's; inputs are matched by identity here.
            warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
            built = source.build(dict(symbolic), head.width)
            model = _as_model(built, symbolic, inputs)
    except ModelError:
        raise
    except Exception as error:
        listed = [f"{name!r} {format_shape(each.shape)} {each.dtype}" for name, each in inputs.items()]
        shown = [*listed[:12], "..."] if len(listed) > 12 else listed
        raise BuildFailed(
            f"{title_of(source)} failed to build its model.",
            expected=f"a model of the inputs {', '.join(shown)}",
            found=describe_user_error(error, source),
            fix="fix that line; the function gets a dict of Keras inputs and the number of outputs",
        ) from error
    raw_pixels, model_warnings = getattr(built, "raw_pixels", None), _unused_settings(built, head)
    if raw_pixels:
        inputs = _with_raw_pixels(inputs, notes, problems)
    is_only = len(model.inputs) == 1
    feeders = {
        id(tensor): _feeder(tensor, is_only, symbolic, inputs, on_real_rows, problems) for tensor in model.inputs
    }
    join = output_joiner(model, contract, head, model_warnings, problems)
    if problems:
        raise ModelError("\n".join([f"{title_of(source)} does not fit the data.", *problems]))
    on_our_inputs = {id(tensor) for tensor in model.inputs} <= {id(tensor) for tensor in symbolic.values()}
    return Network(
        model,
        {each.key: preprocessor.specs[each.key] for each in inputs.values()},
        lambda prepared: keras.tree.map_structure(lambda tensor: feeders[id(tensor)](prepared), model.input),
        join,
        notes=notes,
        warnings=model_warnings,
        raw_pixels=raw_pixels,
        is_runnable=on_real_rows or on_our_inputs or not any(each.fitted_axes for each in inputs.values()),
        cudnn_layers=turn_cudnn_off(model),
    )
