from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from shapeline.components import Learner


def design_matrix(inputs):
    """Put all features side by side, with a column of ones."""
    flat = [tf.reshape(tf.cast(each, tf.float32), [-1, np.prod(each.shape[1:])]) for each in inputs.values()]
    return tf.pad(tf.concat(flat, axis=1), [[0, 0], [0, 1]], constant_values=1)


@dataclass(frozen=True)
class Ridge(Learner):
    family = "ridge"
    tasks = ("regression",)

    penalty: float = 1.0

    @classmethod
    def propose(cls, search):
        return [("ridge", cls())] if search.iteration == 1 else []

    def fit(self, train, seed):
        x = design_matrix(train.inputs).numpy().astype(float)
        weighted = x.T * train.weights
        return [np.linalg.solve(weighted @ x + self.penalty * np.eye(x.shape[1]), weighted @ train.targets)]

    def logits(self, state, inputs):
        return design_matrix(inputs) @ state[0].astype(np.float32)
