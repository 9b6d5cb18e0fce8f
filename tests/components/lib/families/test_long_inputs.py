"""Every family finds a signal that only the end of a long row holds."""

import numpy as np
import pyarrow as pa
import pytest

from shapeline.components.lib.families.linear.learner import KernelLearner, LinearLearner
from shapeline.components.lib.families.networks.design import Design
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.families.trees.design import TreeDesign
from shapeline.components.lib.families.trees.learner import TreesLearner
from shapeline.components.lib.training.options import FitOptions

pytestmark = pytest.mark.slow

FLAGS = np.arange(200) % 2 == 1


def series(random, flag):
    steps = random.normal(size=random.integers(2900, 3000)).astype(np.float32)
    steps[-200:] += 4 * flag
    return steps


def tokens(random, flag):
    """More than a network reads, so that these rows are thinned."""
    return [*random.choice(["alpha", "beta", "gamma", "delta"], 4200).tolist(), "yes" if flag else "no"]


def text(random, flag):
    return " ".join(tokens(random, flag))


@pytest.mark.parametrize(
    ("row", "kind", "learner"),
    [
        (series, "number", NetworkLearner(Design(filters=8, depth=0, learning_rate=0.02))),
        (series, "number", KernelLearner(kernels=192)),
        (series, "number", TreesLearner(TreeDesign(depth=2, duration=0.15))),
        (text, "text", NetworkLearner(Design(sequences="pooled", filters=8, depth=0, learning_rate=0.05))),
        (text, "text", LinearLearner(words=1, characters=0)),
        (tokens, "category", TreesLearner(TreeDesign(depth=2, duration=0.15))),
    ],
)
def test_the_end_of_a_long_row_counts(row, kind, learner, make_records, open_data, exported):
    random = np.random.default_rng(0)
    columns = {"x": pa.array([row(random, flag) for flag in FLAGS]), "y": FLAGS}
    records, held_out = make_records(columns, "binary", [False, True], kinds={"x": kind})
    with open_data(records) as data:
        _, model = exported(data, learner.configured(FitOptions(epochs=10), data.summary, 0, 0))
    assert (model.logits(held_out)[:, 0] > 0).tolist() == FLAGS[-40:].tolist()
