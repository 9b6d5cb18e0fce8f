import re

import numpy as np
import pyarrow as pa
import pytest

from shapeline.components.evaluate.assessment import assess
from shapeline.components.evaluate.effects import feature_effects
from shapeline.components.evaluate.settings import EvaluationSettings
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.report.effect_chart import effect_chart


def effect_of(linear_model, feature, values, function):
    """Give the effects of a regression on one feature, and their chart."""
    table, card = pa.table({feature.name: values}), linear_model("regression", [[1]]).card

    def predict(_, rows):
        return np.array([[function(value)] for value in rows[feature.name].to_pylist()], float)

    effects = feature_effects(predict, card, [feature], table, predict(feature, table), np.random.default_rng(0))
    return effects and (effects.features[0].points, effect_chart(effects.features[0], effects, False))


def test_a_linear_models_curves_are_its_slopes_strongest_first(linear_model):
    model = linear_model("regression", [[1], [-3]], extra=[Feature(name="notes", dtype="string", kind="text")])
    table = model.draw(2400)[0].append_column("notes", pa.array(["secret", "words"] * 1200))

    effects = assess(model, [table], "test", EvaluationSettings())[1].effects

    assert [effect.feature for effect in effects.features] == ["x1", "x0"]
    for effect, slope in zip(effects.features, (-3, 1), strict=True):
        values, changes = np.array([(point.value, *point.changes) for point in effect.points]).T
        assert [point.rows for point in effect.points] == [100] * 24
        np.testing.assert_allclose(changes, slope * (values - values.mean()), atol=1e-9)


@pytest.mark.parametrize(
    ("task", "coefficients", "shown"),
    [("binary", [[0, 2]], ["c0"]), ("multiclass", [[-4, 0, 4, 0, 0]], ["c0", "c1", "c2"])],
)
def test_the_positive_class_or_those_that_move_most_are_shown(linear_model, task, coefficients, shown):
    model = linear_model(task, coefficients)
    effects = assess(model, [model.draw(300)[0]], "test", EvaluationSettings())[1].effects
    assert effects.outputs == shown


def test_a_rare_category_is_left_out_and_markup_stays_text(linear_model):
    values = ["<b>"] * 30 + ["plain"] * 10 + ["Mr Rare"] * 4 + [None] * 10
    feature = Feature(name="who", dtype="string", kind="category")

    points, chart = effect_of(linear_model, feature, values, lambda value: 10 * (value == "plain"))

    assert [(point.value, *point.changes) for point in points] == [("<b>", -2), ("plain", 8), ("(missing)", -2)]
    assert "&lt;b&gt;" in chart and "<b>" not in chart
    assert effect_of(linear_model, feature.model_copy(update={"name": "customer_id"}), values, bool) is None


def test_rare_numbers_are_pooled_and_missing_ones_stand_apart(linear_model):
    values = [0] * 20 + [1] * 5 + [7, 8, 9, 10, 11, 987] + [None] * 5

    points, chart = effect_of(linear_model, Feature(name="calls", dtype="int64"), values, lambda value: value or 0)

    assert [(point.value, point.rows) for point in points] == [(0, 20), (1, 5), (172, 6), ("(missing)", 5)]
    assert ">missing<" in chart


@pytest.mark.parametrize("dtype", ["string", "datetime64[ms]"])
def test_dates_are_drawn_along_the_calendar(linear_model, dtype):
    days = np.arange("2020-01-01", "2024-01-01", dtype="datetime64[D]").astype("str" if dtype == "string" else dtype)
    feature = Feature(name="day", dtype=dtype, kind="datetime")

    points, chart = effect_of(linear_model, feature, days, lambda day: int(str(day)[:4]))

    assert (points[0].changes[0], points[-1].changes[0]) == pytest.approx((-1.5, 1.5), abs=0.01)
    assert re.findall(r">(20\d\d)<", chart) == ["2021", "2022", "2023"]
