"""A Keras model with the way that prepared rows reach it, and seeding its construction."""

import enum
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from shapeline.components.lib.core.frameworks import keras, tf
from shapeline.components.lib.features.raw import Tensors

BUILDING = threading.RLock()
"""Keras draws initial weights from global random state, so networks are built one at a time."""


class Link(enum.StrEnum):
    """The final activation that stands between a model's logits and its outputs."""

    NONE = enum.auto()
    SIGMOID = enum.auto()
    SOFTMAX = enum.auto()

    def undo(self, outputs: tf.Tensor) -> tf.Tensor:
        if self is Link.NONE:
            return outputs
        logs = tf.math.log(outputs + 1e-12)
        return logs if self is Link.SOFTMAX else logs - tf.math.log(tf.maximum(1 - outputs, 0) + 1e-7)


@dataclass
class Network:
    model: keras.Model
    specs: dict[str, tf.TensorSpec]
    """The prepared tensors that it reads."""
    feed: Callable[[Tensors], object] = dict
    """Arranges those tensors as the model takes them."""
    join: Callable[[object], tf.Tensor] = lambda outputs: tf.cast(outputs, tf.float32)
    """Joins what the model returns into one float32 tensor."""
    link: Link = Link.NONE
    scale: float = 1.0
    """Multiplies its outputs, so that they can be of a size near 1 where the logits must be small."""
    hidden: keras.Model | None = None
    """A model with the same inputs that gives the list of hidden layers, if later candidates may build on them."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What may keep it from learning as its author expects."""
    raw_pixels: bool | None = None
    """Whether it asked for pixels as they are stored. None if it did not say."""
    is_runnable: bool = True
    """False where the model states input sizes that synthetic rows need not have."""
    cudnn_layers: Sequence[keras.Layer] = ()
    """The recurrent layers that may use cuDNN while they train on a GPU."""

    def _model_inputs(self, prepared: Tensors) -> object:
        return self.feed({key: prepared[key] for key in self.specs})

    def logits(self, prepared: Tensors, training: bool = False) -> tf.Tensor:
        return self.scale * self.link.undo(self.join(self.model(self._model_inputs(prepared), training=training)))

    def hidden_layers(self, name: str, prepared: Tensors) -> dict[str, tf.Tensor]:
        """Return the hidden layers as prepared tensors, named for the member that they belong to."""
        layers = tf.nest.flatten(self.hidden(self._model_inputs(prepared), training=False)) if self.hidden else []
        return {hidden_key(name, depth): tf.cast(layer, tf.float32) for depth, layer in enumerate(layers, 1)}


def hidden_key(member: str, depth: int) -> str:
    return f"hidden_{depth}_of_{member}"


@contextmanager
def seeded(seed: int, policy: str = "float32", is_built_in: bool = False) -> Iterator[None]:
    """Seed Keras and set its dtype policy, then put back the caller's policy and Python's and NumPy's generators.

    A built-in network draws from Python's alone. Seeding TensorFlow's too would empty its cache of kernels.
    """
    with BUILDING:
        own_policy, python_state, numpy_state = keras.config.dtype_policy(), random.getstate(), np.random.get_state()
        keras.config.set_dtype_policy(policy)
        if is_built_in:
            random.seed(seed)
        else:
            keras.utils.set_random_seed(seed)
        try:
            yield
        finally:
            keras.config.set_dtype_policy(own_policy)
            random.setstate(python_state)
            np.random.set_state(numpy_state)
