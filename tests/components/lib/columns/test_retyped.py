"""An application's booleans, for a column that was `yes` and `no` in training."""

import numpy as np

from shapeline.components.lib.columns.retyped import retypable
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.dataset.for_model import ModelReader
from tests.fixtures.reading import card_of


def test_true_and_false_stand_for_yes_and_no():
    known = retypable(np.array([b"Yes", b"No", b"No", b"maybe"], object), least=1)
    card = card_of([Feature(name="plan", dtype="string", kind="category")], spellings={"plan": known})

    read = ModelReader(card).parse_requests([[{"plan": True}, {"plan": False}], [{"plan": "No"}]])

    assert read.table["plan"].to_pylist() == ["Yes", "No", "No"]
