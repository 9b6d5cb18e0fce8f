"""Inferring the contract: the label, the weight and each feature's kind, with the warnings that go with them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shapeline.components.lib.artifacts.schema_notes import SchemaNotes
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core.contract import Contract, Feature, Kind, TaskName, class_name, format_shape
from shapeline.components.lib.core.errors import DataError, SpecError, suggestion
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.pretrained.files import with_encoder
from shapeline.components.lib.schema import pbtxt
from shapeline.components.lib.schema.kinds import Guess, constant_columns, guess_kinds, sample_rows, sampling_rate
from shapeline.components.lib.schema.task import infer_task_and_classes
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.tasks.labels import LabelCounts, count_values

from .leaks import find_leaks
from .settings import SchemaSettings, task_under

_SAMPLED_PARTS = 6
_REASONS_TO_IGNORE = {
    "id": "they look like ids",
    "opaque": "they hold bytes that differ in every row (declare a dtype and shape if they are raw tensors)",
    "constant": "they are the same in every train row",
    "blank": "they are blank in every train row",
}


def infer_contract(
    table: Location, index: TableIndex, settings: SchemaSettings, curated: Location | None
) -> tuple[Contract, SchemaNotes]:
    """Give the contract and the warnings. The spec overrides a curated schema, which overrides the inference."""
    features = {feature.name: feature for feature in index.features}
    _check_names(features, settings)
    _require_train_rows(index)
    declarations = [*(pbtxt.read_declared(curated).items() if curated else ()), *settings.features.items()]
    declared = {name: given.kind for name, given in declarations if given.kind and name in features}

    encoded = {
        name: with_encoder(features[name], given.encoder, given.kind)
        for name, given in settings.features.items()
        if given.encoder
    }
    declared |= {name: feature.kind for name, feature in encoded.items()}

    task, classes = _infer_task(table, index, settings, declared, curated)
    kinds: dict[str, Kind] = dict.fromkeys(settings.label, TASKS[task].label_kind) if task else {}
    if settings.weight:
        kinds[settings.weight] = "number"
    for name in declared.keys() - kinds.keys():
        _check_kind(features[name], declared[name])
        kinds[name] = declared[name]
    if index.id:
        kinds.setdefault(index.id, "ignore")

    sample = _sample_train(table, index)
    undeclared = [feature for feature in index.features if feature.name not in kinds]
    has_input = any(kinds[name] != "ignore" for name in kinds.keys() - {*settings.label, settings.weight})
    guesses = _guess_inputs(table, index, sample, undeclared, has_input)
    kinds |= {name: guess.kind for name, guess in guesses.items()}
    contract = Contract(
        features=tuple(
            encoded.get(name) or feature.model_copy(update={"kind": kinds[name], "pretrained": None})
            for name, feature in features.items()
        ),
        labels=settings.label,
        weight=settings.weight,
        task=task,
        loss=settings.loss,
        classes=classes,
        id=index.id,
        split_key=index.split_key,
        split_time=index.split_time,
    )
    named = {name for name, given in settings.features.items() if given.kind}
    leaks = list(find_leaks(sample, contract, [each for each in contract.training_features if each.name not in named]))
    ignored = [feature for feature in contract.features if declared.get(feature.name) == feature.kind == "ignore"]
    notes = SchemaNotes(
        curated=curated is not None,
        warnings=[*(f"{leak.description} {leak.fix}" for leak in leaks), *_warn_of_ignored(guesses)],
        constant=[name for name, guess in guesses.items() if guess.reason in ("constant", "blank")],
        leaks=leaks,
        ignored_leaks=list(find_leaks(sample, contract, ignored)),
    )
    return contract, notes


def _sample_train(table: Location, index: TableIndex) -> pa.Table:
    """Draw rows from parts that are spread over the split, since the file may be sorted."""
    parts = [part for part in index.parts_of("train") if part.rows]
    parts = [parts[at] for at in np.unique(np.linspace(0, len(parts) - 1, _SAMPLED_PARTS).round().astype(int))]
    rate = sampling_rate(sum(part.rows for part in parts), sum(part.bytes for part in parts))
    names = [feature.name for feature in index.features]
    return pa.concat_tables([sample_rows(index.read_part(table, part, names), rate) for part in parts])


def _scan_train(table: Location, index: TableIndex, names: list[str]) -> Iterator[pa.Table]:
    return (index.read_part(table, part, names) for part in index.parts_of("train") if part.rows)


def _check_names(features: Mapping[str, Feature], settings: SchemaSettings) -> None:
    named = [("label", name) for name in settings.label] + [("feature", name) for name in settings.features]
    if settings.weight:
        named.append(("weight", settings.weight))
    for role, name in named:
        if name not in features:
            raise SpecError(f"The {role} {name!r} is not a column of the data.", fix=suggestion(name, features))
    for name, times in Counter([*settings.label, settings.weight or ""]).items():
        if times > 1:
            raise SpecError(f"The column {name!r} is named twice under `label` and `weight`.", fix="name it once")
        if name in settings.features and settings.features[name].pretrained:
            raise SpecError(
                f"The column {name!r} is the label or the weight, which no encoder reads.",
                fix=f"remove features.{name}.pretrained",
            )
    if settings.task and not settings.label:
        raise SpecError(f"The task is {settings.task!r}, but there is no label.", fix="add `label` to the spec")
    if settings.loss and not settings.label:
        raise SpecError("There is a `loss`, but no label.", fix="add `label` to the spec")
    for name in settings.label:
        if features[name].encoded_image or features[name].is_timestamp:
            raise SpecError(f"The label {name!r} holds images or times.", fix="choose a column of classes or numbers")
    weight = features.get(settings.weight or "")
    if weight and (weight.is_textual or weight.is_timestamp or set(weight.shape) - {1}):
        raise SpecError(
            f"The column {weight.name!r} cannot be the weight.",
            expected="one number in each row",
            found=f"{weight.dtype} of shape {format_shape(weight.shape)}",
            fix="check `weight` in the spec",
        )


def _require_train_rows(index: TableIndex) -> None:
    if not index.rows_of("train"):
        faults = [fault.describe(sum(index.rows_read.values())) for fault in index.faults[:10]]
        raise DataError("\n".join([*faults, "The train split has no readable rows."]), fix="check `data` in the spec")


def _check_kind(feature: Feature, kind: Kind) -> None:
    is_time = feature.is_timestamp
    is_numeric = not (feature.is_textual or feature.encoded_image or is_time)
    fits, needs = {
        "number": (is_numeric, "numbers"),
        "category": (not feature.encoded_image, "numbers or strings"),
        "text": (feature.is_textual, "strings"),
        "datetime": (is_time or feature.dtype == "string", "dates or times"),
        "image": (
            feature.encoded_image or (is_numeric and len(feature.shape) in (2, 3)),
            "image files, or numbers of shape [height, width] or [height, width, channels]",
        ),
        "ignore": (True, ""),
    }[kind]
    if not fits:
        raise SpecError(
            f"Feature {feature.name!r} cannot have the kind {kind!r}.",
            expected=needs,
            found="image files" if feature.encoded_image else f"{feature.dtype} of shape {format_shape(feature.shape)}",
            fix=f"change features.{feature.name}.kind, or declare its dtype or shape too",
        )


def _infer_task(
    table: Location, index: TableIndex, settings: SchemaSettings, declared: Mapping[str, Kind], curated: Location | None
) -> tuple[TaskName | None, tuple[str, ...]]:
    if not settings.label:
        return None, ()
    features = {feature.name: feature for feature in index.features}
    # A curated schema may come from a run in which this column was an input, so its `number` is no sign of regression.
    kinds = {name: kind for name, kind in declared.items() if kind == "category" or name in settings.features}
    labels = [LabelCounts(features[name], kinds.get(name)) for name in settings.label]
    count_values(labels, _scan_train(table, index, list(settings.label)))
    if curated:
        schema = pbtxt.read_schema(curated)
        for label in labels:
            entry = pbtxt.entries(schema).get(label.feature.name)
            if entry is None or pbtxt.allows_unknown_values(entry):
                continue
            allowed = set(pbtxt.allowed_values(schema, entry))
            # A value that the schema forbids is a bad row, not one more class.
            kept = Counter({value: rows for value, rows in label.counts.items() if class_name(value) in allowed})
            if len(kept) > 1:
                label.counts = kept
    return infer_task_and_classes(labels, task_under(settings.loss, settings.task))


def _guess_inputs(
    table: Location, index: TableIndex, sample: pa.Table, features: Sequence[Feature], has_input: bool
) -> dict[str, Guess]:
    rows = index.rows_of("train")
    constant = constant_columns([sample], [feature.name for feature in features]) if rows > 1 else set()
    if constant and sample.num_rows < rows:
        constant = constant_columns(_scan_train(table, index, sorted(constant)), sorted(constant))
    guesses = guess_kinds(features, sample, rows, constant)
    if not has_input and all(guess.reason for guess in guesses.values()):
        # What looks like an id is then all that a model has, as with a column of sequences or of hashes.
        guesses |= {
            f.name: Guess("text" if f.is_textual else "number") for f in features if guesses[f.name].reason == "id"
        }
    return guesses


def _warn_of_ignored(guesses: Mapping[str, Guess]) -> list[str]:
    warnings = []
    for reason, explanation in _REASONS_TO_IGNORE.items():
        if names := [name for name in guesses if guesses[name].reason == reason]:
            key = names[0] if len(names) == 1 else "NAME"
            warnings.append(
                f"Columns left out of the model because {explanation}: {listed(names)}. "
                f"They stay in the records; features.{key}.kind overrides this."
            )
    return warnings
