"""Each raw input's Shapley contribution to one prediction. The model is a black box, so any family will do."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.manifest import unused_key
from shapeline.components.lib.artifacts.table import arrow_type
from shapeline.components.lib.columns.nested import is_list, is_present
from shapeline.components.lib.core import arrow, progress
from shapeline.components.lib.core.contract import class_name
from shapeline.components.lib.core.errors import SpecError, suggestion
from shapeline.components.lib.tasks import task_of

from .shapley import permutations
from .similar_rows import as_points, typical_rows, value_codes

if TYPE_CHECKING:
    from .load import TrainedModel

BACKGROUND_ROWS = 32
_FEWEST_BACKGROUND_ROWS = 8
_MOST_MODEL_ROWS = 4096
"""A row of a wide table that would cost the model more rows than this gets a smaller background."""
_MOST_CANDIDATES = 1024
_ROWS_PER_BLOCK = 64
_BYTES_PER_CALL = 32 << 20

Outputs = Callable[[pa.Table], np.ndarray]


@dataclass(frozen=True)
class Explanations:
    features: list[str]
    contributions: np.ndarray
    """[rows, features], in the unit of the output: a probability, or that of a regression's target."""
    base: np.ndarray
    """[rows]: the mean output of the background."""
    explained: list[str]
    """By row: the column of `predict` that its base and contributions add up to."""
    title: str
    """That column's name or, where it depends on the row, how it is chosen."""

    def to_frame(self, index: Any = None) -> Any:
        """Give a DataFrame of the contributions and `base`. A feature of that name gets an underscore after it."""
        import pandas as pd

        taken = {*self.features, "base"}
        names = [unused_key(name, taken) if name == "base" else name for name in self.features]
        columns = pd.Index([*names, "base"], name=self.title)
        return pd.DataFrame(np.column_stack([self.contributions, self.base]), index, columns)

    def strongest_columns(self, count: int) -> dict[str, np.ndarray]:
        """Give the columns of `shapeline predict --explain`."""
        columns = {"explained": np.array(self.explained, object), "base": self.base}
        ranking = np.argsort(-np.abs(self.contributions), axis=1, kind="stable")[:, :count]
        for place, chosen in enumerate(ranking.T, 1):
            columns[f"feature_{place}"] = np.array(self.features, object)[chosen]
            columns[f"contribution_{place}"] = self.contributions[np.arange(len(chosen)), chosen]
        return columns


class Explainer:
    """Explains a model's predictions against a few rows that are typical of `candidates`, a feature table."""

    def __init__(self, model: "TrainedModel", candidates: pa.Table, positive_class: str | None = None) -> None:
        """`positive_class` counts for a binary model that has none of its own."""
        if not len(candidates):
            raise SpecError("The background has no rows.", fix="give some rows like those that the model trained on")
        self._model, self._task, self._positive_class = model, task_of(model.card.contract), positive_class
        features = model.card.features_to_read
        self._schema = pa.schema([(feature.name, arrow_type(feature)) for feature in features])
        drawn = np.random.default_rng(0).permutation(len(candidates))[:_MOST_CANDIDATES]
        candidates = self._inputs(candidates.take(np.sort(drawn)))
        outputs = model.outputs_with_kept_embeddings()(candidates)
        chosen = typical_rows(as_points(features, candidates), outputs, _background_size(candidates))
        self.background = candidates.take(chosen)
        self._background_outputs = outputs[chosen]

    def explain(self, rows: pa.Table, output: str | float | None = None) -> Explanations:
        """Explain one of the model's `output_names` for each row of a feature table.

        By default that is the positive class, the row's predicted class, its likeliest label, or the first target.
        """
        names = self._model.output_names
        chosen = self._usual_output() if output is None else self._position_of(class_name(output))
        outputs_of = self._model.outputs_with_kept_embeddings()
        contributions, columns = np.zeros((len(rows), len(self._schema))), np.zeros(len(rows), int)
        for position, (mixer, row) in enumerate(self._mixers(rows, outputs_of)):
            # Alone, since the last digits of an output can depend on the rows in its batch.
            outputs = mixer.outputs(np.full((len(self._schema), 1), row))[0]
            columns[position] = column = self._leading_output(outputs) if chosen is None else chosen
            contributions[position] = self._contributions(mixer, row, column, outputs[column])
            progress.advance("explaining rows", position + 1, len(rows))
        explained = [self._column_name(names[column]) for column in columns]
        leading = "predicted class" if self._task.is_single_label else "likeliest label"
        title = f"probability of the {leading}" if chosen is None else self._column_name(names[chosen])
        base = self._background_outputs.mean(axis=0)[columns]
        return Explanations(self._schema.names, contributions, base, explained, title)

    def _position_of(self, output: str) -> int:
        if output not in (names := self._model.output_names):
            noun = self._task.output_noun[0]
            raise SpecError(f"The model has no {noun} {output!r} to explain.", fix=suggestion(output, names))
        return names.index(output)

    def _inputs(self, rows: pa.Table) -> pa.Table:
        columns = [arrow.whole(rows[field.name]).cast(field.type, safe=False) for field in self._schema]
        return pa.table(columns, schema=self._schema)

    def _mixers(self, rows: pa.Table, outputs_of: Outputs) -> Iterator[tuple["_Mixer", int]]:
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            pool = pa.concat_tables([self.background, self._inputs(rows.slice(start, _ROWS_PER_BLOCK))])
            mixer = _Mixer(pool, outputs_of)
            yield from ((mixer, row) for row in range(len(self.background), len(pool)))

    def _usual_output(self) -> int | None:
        """Give None if it depends on the row."""
        card = self._model.card
        if not card.decision and self._positive_class in card.contract.classes:
            return self._position_of(self._positive_class)
        if decision := card.binary_decision:
            return self._position_of(decision.positive_class)
        return None if self._task.is_classification else 0

    def _leading_output(self, outputs: np.ndarray) -> int:
        if self._task.is_single_label:
            # Class weights may put another class before the likeliest.
            return int(self._model.decide(outputs[None])["prediction"][0])
        return int(outputs.argmax())

    def _column_name(self, output: str) -> str:
        if self._task.is_classification:
            return f"probability_{output}"
        return "prediction" if len(self._model.output_names) == 1 else f"prediction_{output}"

    def _contributions(self, mixer: "_Mixer", row: int, column: int, output: float) -> np.ndarray:
        """Average the Shapley values against each background row. A feature that is the same in both has none."""
        differing = {other: mixer.differing(row, other) for other in range(len(self.background))}
        plans = {other: permutations(len(own), other) for other, own in differing.items() if len(own)}
        bounds = np.cumsum([0, *(len(plan.coalitions) for plan in plans.values())]).tolist()
        starts, outputs = dict(zip(plans, bounds, strict=False)), np.empty(bounds[-1])

        size = max(1, _BYTES_PER_CALL // mixer.bytes_per_row(row))
        for first in range(0, len(outputs), size):
            sources = []
            for other, plan in plans.items():
                masks = plan.masks(slice(max(0, first - starts[other]), max(0, first + size - starts[other])))
                sources.append(np.full((len(self._schema), len(masks)), other, np.int16))
                sources[-1][differing[other]] = np.where(masks.T, np.int16(row), np.int16(other))
            outputs[first : first + size] = mixer.outputs(np.hstack(sources))[:, column]

        total = np.zeros(len(self._schema))
        for other, plan in plans.items():
            own = outputs[starts[other] : starts[other] + len(plan.coalitions)]
            total[differing[other]] += plan.shapley_values(self._background_outputs[other, column], own, output)
        return total / len(self.background)


class _Mixer:
    """Runs the model on rows whose cells come from different rows of a pool."""

    def __init__(self, pool: pa.Table, outputs_of: Outputs) -> None:
        self._schema, self._outputs_of = pool.schema, outputs_of
        self._columns = [arrow.whole(column) for column in pool.columns]
        self._codes = np.stack([_codes(column) for column in self._columns], axis=1)
        self._of_any_size = [each for each in self._columns if not pa.types.is_primitive(each.type)]

    def differing(self, row: int, other: int) -> np.ndarray:
        return np.flatnonzero(self._codes[row] != self._codes[other])

    def bytes_per_row(self, row: int) -> int:
        sizes = (max(column.slice(row, 1).nbytes, column.nbytes // len(column)) for column in self._of_any_size)
        return 8 * len(self._columns) + sum(sizes)

    def outputs(self, sources: np.ndarray) -> np.ndarray:
        """`sources` is [features, rows]: the row of the pool that gives each cell."""
        columns = [column.take(pa.array(own)) for column, own in zip(self._columns, sources, strict=True)]
        return self._outputs_of(pa.Table.from_arrays(columns, schema=self._schema))


def _codes(column: pa.Array) -> np.ndarray:
    """Give two rows one code only if their values are equal."""
    return np.where(is_present(column), np.arange(len(column)), -1) if is_list(column.type) else value_codes(column)


def _background_size(candidates: pa.Table) -> int:
    codes = np.stack([_codes(arrow.whole(column)) for column in candidates.columns], axis=1)
    differing = (codes != np.roll(codes, len(codes) // 2, axis=0)).sum(axis=1).mean()
    return int(np.clip(_MOST_MODEL_ROWS / max(1, 2 * differing), _FEWEST_BACKGROUND_ROWS, BACKGROUND_ROWS))
