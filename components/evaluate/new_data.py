"""`shapeline evaluate`: an existing model's metrics and report on new labelled rows."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.checks.new_data import NewDataCheck
from shapeline.components.lib.columns.names import match_names
from shapeline.components.lib.compat.reading import reading_options_for
from shapeline.components.lib.core import progress
from shapeline.components.lib.core.contract import Contract, Feature, class_name
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, listed
from shapeline.components.lib.dataset.convert import Converted, whole_tables
from shapeline.components.lib.dataset.dataset import Dataset
from shapeline.components.lib.dataset.for_model import open_for_model
from shapeline.components.lib.report.page import write_report
from shapeline.components.lib.sources.options import DataOptions
from shapeline.components.lib.tasks import task_of

from .gates import check_settings
from .settings import EvaluationSettings


def evaluate_new_data(
    model: Location,
    data: str,
    out: Location,
    options: DataOptions,
    settings: EvaluationSettings,
    champion: Location | None,
) -> Metrics:
    """Write metrics.json and report.html into `out`. `champion` is a model's own folder."""
    card = ModelCard.read(model)
    contract = card.contract
    check_settings(settings, contract)
    raw_slices = [name for name in settings.slices or () if not contract.feature(name).derived]
    also = [*_needed_to_score(contract), *raw_slices]
    options = reading_options_for(model, options)
    opened = open_for_model(card, data, options, also)
    # The mistakes above are reported before TensorFlow has taken its seconds to load.
    from shapeline.components.lib.models.seen_rows import SeenRows

    from .assessment import Training, assess, load_to_assess, warn_of_concerns
    from .champion import Rivals

    seen = SeenRows.of(model)
    wanted = [*(seen.columns if seen else ()), *filter(None, [contract.split_key, contract.split_time])]
    if champion:
        wanted += [feature.name for feature in ModelCard.read(champion).contract.inputs]
    if more := _extra_columns(opened, wanted):
        opened = open_for_model(_reading_leniently(card, more), data, options, [*also, *more])
    rivals = Rivals(champion, champion, card, settings.seed) if champion else None
    tables = _labelled(model, opened, contract)
    metrics, diagnostics = assess(load_to_assess(model, model), tables, "test", settings, Training(seen), rivals)
    if unlabelled := opened.rows - metrics.rows - metrics.seen_rows:
        missing = (
            f"{counted(unlabelled, 'row has', 'rows have')} no {'label or weight' if contract.weight else 'label'}"
        )
        metrics.warnings.append(f"{missing}, and the metrics are those of {counted(metrics.rows, 'other row')}.")
    warn_of_concerns(metrics)
    diagnostics.write(out)
    metrics.write(out)
    write_report(out / "report.html", settings.name, model=model, evaluation=out)
    return metrics


def _extra_columns(opened: Dataset, wanted: Sequence[str]) -> list[str]:
    """List those of the wanted columns that every file has, and that are not read yet."""
    read = {feature.name for feature in opened.features}
    found = [match_names(wanted, group.columns) for group in opened.groups]
    return [name for name in wanted if name not in read and all(name in each for each in found)]


def _reading_leniently(card: ModelCard, names: Sequence[str]) -> ModelCard:
    """Read these ignored columns as text, since a change in one must not stop the scoring, and the time as a time."""
    contract = card.contract

    def retyped(feature: Feature) -> Feature:
        if feature.name not in names or feature.shape or feature.encoded_image:
            return feature
        if feature.name == contract.split_time:
            return feature.model_copy(update={"kind": "datetime"}) if feature.is_textual else feature
        return feature.model_copy(update={"dtype": "string"})

    features = tuple(map(retyped, contract.features))
    return card.model_copy(update={"contract": contract.model_copy(update={"features": features})})


def _needed_to_score(contract: Contract) -> list[str]:
    return [*contract.labels, *filter(None, [contract.weight])]


def _checked(model: Location, batches: Iterable[Converted]) -> Iterator[Converted]:
    """Pass the batches on, and after the last warn of what `shapeline validate` would find."""
    check = NewDataCheck(model, for_report=False)
    for batch in batches:
        check.observe(batch)
        yield batch
    check.warn_of_changes()


def _labelled(model: Location, opened: Dataset, contract: Contract) -> Iterator[pa.Table]:
    """Give the rows that have a label, and a weight if the model needs one."""
    done = kept = 0
    opened.announce()
    for table in whole_tables(_checked(model, opened.batches()), opened.rows):
        done += len(table)
        progress.advance("scoring", done, opened.rows)
        is_known = (pc.invert(pc.is_null(table[name], nan_is_null=True)) for name in _needed_to_score(contract))
        table = table.filter(functools.reduce(pc.and_, is_known))
        _check_labels(table, contract)
        kept += len(table)
        if len(table):
            yield table
    if not kept:
        raise DataError(
            f"No row has a value of {listed(_needed_to_score(contract))}, so there is nothing to score.",
            fix="for rows with no label, use `shapeline predict`",
        )


def _check_labels(table: pa.Table, contract: Contract) -> None:
    if contract.weight and (pc.min(table[contract.weight]).as_py() or 0) < 0:
        raise DataError(
            f"The weight {contract.weight!r} is below 0 in some rows.", fix="correct them, or take them out"
        )
    labels = table[contract.labels[0]]
    if task_of(contract).is_single_label and not pa.types.is_list(labels.type):
        names = map(class_name, pc.unique(labels).to_pylist())
        if unknown := sorted(set(names) - set(contract.classes)):
            raise DataError(
                f"Label {contract.labels[0]!r} has a class that the model does not know.",
                expected=listed(contract.classes),
                found=listed(unknown),
                fix="correct or take out those rows, or train a model that knows the class",
            )
