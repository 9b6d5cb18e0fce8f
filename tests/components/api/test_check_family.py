"""The built-in families pass the conformance check, and each kind of broken family is told what is wrong."""

import itertools
from dataclasses import dataclass

import pytest

from shapeline.components import ModelError
from shapeline.components.api.check_family import check_family
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.families import BUILT_IN
from tests.fixtures.plugin_families import Ridge, matrix

pytestmark = pytest.mark.slow

COUNTER, LAST_FIT = itertools.count(), {}


def test_the_built_in_families_pass():
    check_family(*BUILT_IN.values())


def remembers_its_fit(self, train, seed):
    LAST_FIT["state"] = Ridge.fit(self, train, seed)
    return []


def unseeded(self, train, seed):
    return [Ridge.fit(self, train, seed)[0] + 1e-4 * next(COUNTER)]


def centres_its_batch(self, state, inputs):
    logits = Ridge.logits(self, state, inputs)
    return logits - tf.reduce_mean(logits, axis=0)


def calls_python(self, state, inputs):
    return tf.numpy_function(lambda x: x @ state[0], [matrix(inputs)], tf.float64)


def proposing(*penalties):
    return classmethod(lambda cls, search: [("ridge", cls(each)) for each in penalties])


BROKEN = {
    "Two fits with the same seed differ": {"fit": unseeded},
    "depend on the other rows of its batch": {"logits": centres_its_batch},
    "Rebuilt from its stored state": {
        "fit": remembers_its_fit,
        "logits": lambda self, state, inputs: Ridge.logits(self, LAST_FIT["state"], inputs),
    },
    "a state that cannot be stored": {"fit": lambda self, train, seed: [object()]},
    "`logits` calls Python": {"logits": calls_python},
    "`logits` has the wrong shape": {"logits": lambda *given: Ridge.logits(*given)[:, 0]},
    "NaN or infinity": {"logits": lambda *given: Ridge.logits(*given) / 0},
    "`logits` raised an error": {"logits": lambda self, state, inputs: matrix(inputs).numpy()},
    "no better than guessing": {"logits": lambda *given: -Ridge.logits(*given)},
    "fails on a multiclass task": {"tasks": ("regression", "multiclass")},
    "tasks is not valid": {"tasks": ("ranking",)},
    "has no name": {"family": None},
    "hides an attribute of Learner": {"__annotations__": {"splits": int}, "splits": 3},
    "no valid candidates": {"propose": proposing()},
    "not hashable": {"propose": proposing([1.0])},
    "not deterministic": {"propose": classmethod(lambda cls, search: [("ridge", cls(1.0 + next(COUNTER)))])},
    "do not survive being stored": {"__annotations__": {"grid": object}, "grid": (1, 2)},
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_family_is_told_what_is_wrong(message):
    with pytest.raises(ModelError, match=message):
        check_family(dataclass(frozen=True)(type("Broken", (Ridge,), BROKEN[message])))


def test_of_several_families_the_broken_one_is_named():
    broken = dataclass(frozen=True)(type("Broken", (Ridge,), {"propose": proposing()}))
    with pytest.raises(ModelError, match=r"^Broken fails on a regression task"):
        check_family(Ridge, broken)


def test_a_family_must_be_a_frozen_dataclass_and_a_learner():
    with pytest.raises(ModelError, match="not a frozen dataclass"):
        check_family(type("Plain", (Ridge,), {}))
    with pytest.raises(ModelError, match="takes a subclass of Learner"):
        check_family(Ridge())


def test_a_saved_model_that_needs_this_process_fails():
    """A family that overrides the private `module` escapes the search for calls to Python."""

    class CallsPython(tf.Module):
        def __init__(self, module):
            self.run = lambda *values, keys: module(dict(zip(keys, values, strict=True)))

        def __call__(self, tensors):
            run = lambda *values: self.run(*values, keys=tensors)  # noqa: E731
            return tf.ensure_shape(tf.py_function(run, list(tensors.values()), tf.float32), [None, 2])

    @dataclass(frozen=True)
    class Unservable(Ridge):
        def module(self, *given):
            return CallsPython(super().module(*given))

    with pytest.raises(ModelError, match="With TensorFlow alone, its saved_model does not run"):
        check_family(Unservable)
