"""schema.pbtxt: a standard tensorflow_metadata Schema, with annotation tags for what that format cannot say."""

import json
import math
from typing import TypeAlias, get_args

from google.protobuf import text_format
from google.protobuf.message import Message
from pydantic import ValidationError
from tensorflow_metadata.proto.v0 import schema_pb2
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from shapeline.components.lib.core.contract import FLOAT_DTYPES, TIMESTAMP_DTYPES, Feature, format_shape
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import DeclaredDtype, FeatureSettings
from shapeline.components.lib.core.storage import Location

Entry: TypeAlias = schema_pb2.Feature
"""One feature of a Schema. `Feature` is the contract's."""

SCHEMA_FILE = "schema.pbtxt"

_HEADER = """\
# proto-file: tensorflow_metadata/proto/v0/schema.proto
# proto-message: Schema
#
# Edit a copy and name it under `schema:` in the spec, and its constraints are enforced. The tags hold the exact
# dtype, the kind (number, category, text, datetime, image, ignore), and any shape that `shape` cannot.

"""
_TAGS = ("dtype", "kind", "shape")
_WIDEST_DTYPES = {schema_pb2.BYTES: "string", schema_pb2.INT: "int64", schema_pb2.FLOAT: "float64"}
_RETIRED = (schema_pb2.PLANNED, schema_pb2.ALPHA, schema_pb2.DEPRECATED, schema_pb2.DEBUG_ONLY, schema_pb2.DISABLED)
_SEQUENCE = "##SEQUENCE##"


def read_schema(file: Location) -> Schema:
    """Parse a Schema in text format. A folder stands for the schema.pbtxt in it."""
    if file.is_folder():
        file = file / SCHEMA_FILE
    if not file.is_file():
        raise SpecError(f"The schema {file} does not exist.", fix="check `schema` in the spec")
    try:
        text = file.read_bytes().decode("utf-8-sig")
        # Schemas from some TFX versions set this field, which the public proto has dropped.
        lines = ["" if line.lstrip().startswith("generate_legacy_feature_spec") else line for line in text.split("\n")]
        schema = text_format.Parse("\n".join(lines), Schema())
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise SpecError(
            f"{file} is not a schema.",
            expected="a tensorflow_metadata Schema in text format",
            found=str(error)[:300],
            fix="correct that line, or start from the schema.pbtxt of an earlier run",
        ) from error
    names = [entry.name for entry in _all_entries(schema)]
    if not names:
        raise SpecError(f"The schema {file} has no features.", fix="start from the schema.pbtxt of an earlier run")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SpecError(f"The schema {file} has two features named {twice!r}.", fix="keep one of them")
    for entry in _all_entries(schema):
        if entry.domain and domain_of(schema, entry) is None:
            raise SpecError(
                f"Feature {entry.name!r} of {file} names the domain {entry.domain!r}, which is not in the file.",
                fix="add that string_domain, or delete the feature's `domain` line",
            )
    return schema


def write_schema(schema: Schema, folder: Location) -> None:
    (folder / SCHEMA_FILE).write_text(_HEADER + text_format.MessageToString(schema, as_utf8=True))


def _all_entries(schema: Schema) -> list[Entry]:
    return [
        entry
        for outer in schema.feature
        for entry in (outer.struct_domain.feature if outer.name == _SEQUENCE else [outer])
    ]


def entries(schema: Schema) -> dict[str, Entry]:
    """Give a schema's entries by column name. TFX nests a SequenceExample's lists in a struct."""
    return {entry.name: entry for entry in _all_entries(schema)}


def sequence_names(schema: Schema) -> set[str]:
    """Name the entries that are a SequenceExample's feature lists."""
    return entries(schema).keys() - {entry.name for entry in schema.feature}


def is_retired(schema: Schema, entry: Entry) -> bool:
    """Whether a feature is marked as out of use, or as no part of the training data."""
    environments = set(entry.in_environment or schema.default_environment) - set(entry.not_in_environment)
    training_is_named = "TRAINING" in (*schema.default_environment, *entry.not_in_environment)
    return (
        entry.deprecated or entry.lifecycle_stage in _RETIRED or (training_is_named and "TRAINING" not in environments)
    )


def domain_of(schema: Schema, entry: Entry) -> Message | None:
    """Give a feature's domain, whether it is inline or shared by name; None if it has none."""
    field = entry.WhichOneof("domain_info")
    if field != "domain":
        return getattr(entry, field) if field else None
    shared = (*schema.string_domain, *schema.int_domain, *schema.float_domain)
    return next((domain for domain in shared if domain.name == entry.domain), None)


def allows_unknown_values(entry: Entry) -> bool:
    """Whether a share of the values may lie outside the domain, which only a whole split can be checked for."""
    return entry.distribution_constraints.min_domain_mass < 1


def allowed_values(schema: Schema, entry: Entry) -> list[str]:
    """List the values of a feature's string domain; none if it takes any."""
    domain = domain_of(schema, entry)
    return list(domain.value) if isinstance(domain, schema_pb2.StringDomain) else []


def _type_of_dtype(dtype: str | None) -> int:
    if dtype in ("string", "bytes"):
        return schema_pb2.BYTES
    return schema_pb2.FLOAT if dtype in FLOAT_DTYPES else schema_pb2.INT


def type_of(feature: Feature) -> int:
    """Give a feature's type in TFDV's three: BYTES, INT and FLOAT."""
    return schema_pb2.BYTES if feature.encoded_image else _type_of_dtype(feature.dtype)


def _tags(entry: Entry) -> dict[str, str]:
    pairs = (tag.partition("=") for tag in entry.annotation.tag)
    return {key.strip(): value.strip() for key, equals, value in pairs if equals and key.strip() in _TAGS}


def _set_tags(entry: Entry, tags: dict[str, str]) -> None:
    others = [tag for tag in entry.annotation.tag if tag.partition("=")[0].strip() not in _TAGS]
    del entry.annotation.tag[:]
    entry.annotation.tag.extend([*(f"{key}={value}" for key, value in tags.items()), *others])


def annotate(entry: Entry, feature: Feature, *, keep_counts: bool) -> None:
    """Write a feature's type, dtype, kind and shape into its entry, so that `read_declared` gives them back.

    With `keep_counts`, the `shape` and `value_count` that the entry already has are left as they are.
    """
    entry.type = type_of(feature)
    tags = {"dtype": feature.dtype, "kind": feature.kind}
    if feature.encoded_image:
        entry.image_domain.SetInParent()
        _set_tags(entry, {"kind": feature.kind})
        return
    if not keep_counts:
        entry.ClearField("shape_type")
    if keep_counts or feature.is_ragged:
        if not (entry.HasField("shape") and tuple(dim.size for dim in entry.shape.dim) == feature.shape):
            tags["shape"] = format_shape(feature.shape)
    elif entry.presence.min_fraction < 1:
        # TFX refuses a fixed `shape` on a feature that may be missing.
        tags["shape"] = format_shape(feature.shape)
        entry.value_count.min = entry.value_count.max = math.prod(size or 0 for size in feature.shape)
    else:
        entry.shape.SetInParent()
        for size in feature.shape:
            entry.shape.dim.add(size=size)
    _set_tags(entry, tags)


def read_declared(file: Location) -> dict[str, FeatureSettings]:
    """Read what a curated schema says of each feature's dtype, shape and kind, with None for what it leaves open."""
    schema = read_schema(file)
    declared, sequences = {}, sequence_names(schema)
    for name, entry in entries(schema).items():
        try:
            declared[name] = _declared(schema, entry, is_sequence=name in sequences)
        except ValueError as error:
            problem = error.errors()[0] if isinstance(error, ValidationError) else None
            raise SpecError(
                f"Feature {name!r} of {file} has a tag or shape that cannot be used.",
                expected='tags such as "dtype=float32", "kind=category" and "shape=[null, 3]"',
                found=f"{problem['loc'][0]} {problem['input']!r}: {problem['msg']}" if problem else str(error),
                fix="correct it or delete it",
            ) from error
    return declared


def _declared(schema: Schema, entry: Entry, is_sequence: bool) -> FeatureSettings:
    tags = _tags(entry)
    kind = "ignore" if is_retired(schema, entry) else _declared_kind(schema, entry, tags.get("kind"))
    if entry.HasField("image_domain"):
        return FeatureSettings.model_validate({"kind": kind})

    dtype = tags.get("dtype")
    if dtype in TIMESTAMP_DTYPES:
        dtype = None
    elif dtype in get_args(DeclaredDtype) and entry.type not in (schema_pb2.TYPE_UNKNOWN, _type_of_dtype(dtype)):
        # The user changed `type` and left the tag.
        dtype = _WIDEST_DTYPES.get(entry.type)
        kind = "ignore" if kind == "ignore" else None
    elif not dtype and entry.type == schema_pb2.BYTES and (allowed_values(schema, entry) or kind == "text"):
        dtype = "string"

    shape = json.loads(tags["shape"].replace("None", "null")) if "shape" in tags else None
    if shape is None and entry.HasField("shape") and not is_sequence:
        sizes = [None if dim.size == -1 else dim.size for dim in entry.shape.dim]
        # TFX gives every scalar the shape [1].
        shape = None if sizes == [1] and "dtype" not in tags else sizes
    return FeatureSettings.model_validate({"kind": kind, "dtype": dtype, "shape": shape})


def _declared_kind(schema: Schema, entry: Entry, tagged: str | None) -> str | None:
    domain = domain_of(schema, entry)
    if tagged == "ignore":
        return tagged
    if isinstance(domain, schema_pb2.IntDomain | schema_pb2.FloatDomain) and domain.is_categorical:
        return "category"
    if entry.HasField("image_domain"):
        return "image"
    if entry.type == schema_pb2.BYTES and entry.HasField("natural_language_domain"):
        return "text"
    return tagged or ("category" if allowed_values(schema, entry) else None)


def fits_type(entry: Entry, feature: Feature) -> bool:
    """Whether a column is of its entry's type. Whole numbers will do for FLOAT."""
    found = type_of(feature)
    return entry.type in (found, schema_pb2.TYPE_UNKNOWN) or (entry.type, found) == (schema_pb2.FLOAT, schema_pb2.INT)
