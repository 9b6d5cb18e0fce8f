"""The OpenAPI schema of the model in service, made from its features and its prediction's columns."""

import math
from typing import Any

import pyarrow as pa

from shapeline.components.lib.core.contract import Feature

from . import limits
from .served_model import ServedModel

Schema = dict[str, Any]

_LONGEST_EXAMPLE = 16
_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_BASE64 = {
    "type": "object",
    "properties": {"b64": {"type": "string", "contentEncoding": "base64"}},
    "required": ["b64"],
}
_ERRORS = {
    "400": "The body or a row is wrong.",
    "404": "No such model or version is in service.",
    "413": "The request is past a limit.",
    "503": "The server is overloaded.",
}


def _value(feature: Feature) -> tuple[Schema, str, Any]:
    """Give the schema of one value, its type in words, and an example that owes nothing to the training data."""
    if feature.encoded_image or feature.dtype == "bytes":
        return _BASE64, 'picture, as {"b64": "..."}' if feature.encoded_image else 'bytes, as {"b64": "..."}', None
    if feature.is_timestamp or (feature.kind == "datetime" and feature.is_textual):
        return _TEXT, "date, as text", "2024-01-31T12:00:00"
    if feature.is_textual:
        return _TEXT, "text" if feature.kind == "text" else "category, as text", ""
    if feature.dtype == "bool":
        return {"type": "boolean"}, "true or false", False
    if feature.is_integer:
        return {"type": "integer"}, "category, as an integer" if feature.kind == "category" else "integer", 0
    return _NUMBER, "number", 0


def _shape(feature: Feature) -> tuple[int | None, ...]:
    return () if feature.encoded_image else feature.shape


def type_in_words(feature: Feature) -> str:
    _, words, _ = _value(feature)
    sizes = " by ".join(f"{size:,}" if size else "any length" for size in _shape(feature))
    return f"list of {sizes}: {words}" if sizes else words


def example_row(model: ServedModel) -> dict[str, Any]:
    row = {}
    for feature in model.card.features_to_read:
        _, _, example = _value(feature)
        sizes = [size or 1 for size in _shape(feature)]
        if example is None or math.prod(sizes) > _LONGEST_EXAMPLE:
            example, sizes = None, []
        for size in reversed(sizes):
            example = [example] * size
        row[feature.name] = example
    return row


def _feature_schema(feature: Feature) -> Schema:
    schema, _, _ = _value(feature)
    if feature.is_float:
        schema = _nullable(schema)
    for size in reversed(_shape(feature)):
        schema = _array(schema) | ({"minItems": size, "maxItems": size} if size else {})
    return _nullable(schema) | {"description": type_in_words(feature)}


def _nullable(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]} if isinstance(schema["type"], str) else schema


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _object(properties: dict[str, Schema], **optional: Schema) -> Schema:
    return {"type": "object", "properties": properties | optional, "required": list(properties)}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def output_schema(arrow_type: pa.DataType) -> Schema:
    if pa.types.is_list(arrow_type):
        return _array(output_schema(arrow_type.value_type))
    if pa.types.is_integer(arrow_type):
        return {"type": "integer"}
    return {pa.string(): _TEXT, pa.bool_(): {"type": "boolean"}}.get(arrow_type, _NUMBER)


def _content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _post(operation: str, summary: str, request: Schema, response: Schema) -> Schema:
    responses = {"200": {"description": "One answer for each row, in order."} | _content(response)}
    responses |= {status: {"description": words} | _content(_named("Error")) for status, words in _ERRORS.items()}
    body = {"required": True} | _content(request)
    return {"post": {"operationId": operation, "summary": summary, "requestBody": body, "responses": responses}}


def _get(operation: str, summary: str) -> Schema:
    return {"get": {"operationId": operation, "summary": summary, "responses": {"200": {"description": summary}}}}


def openapi_schema(name: str, model: ServedModel) -> Schema:
    features = {feature.name: _feature_schema(feature) for feature in model.card.features_to_read}
    fault = {"row": {"type": "integer"}, "field": _nullable(_TEXT), "reason": _TEXT, "expected": _TEXT, "found": _TEXT}
    contributions = {"type": "object", "additionalProperties": _NUMBER}
    schemas = {
        "Instance": _object(features) | {"examples": [example_row(model)]},
        "Prediction": _object({column: output_schema(each) for column, each in model.output_types.items()}),
        "Explanation": _object({"explained": _TEXT, "base": _NUMBER, "contributions": contributions}),
        "Error": _object({"error": _TEXT}, faults=_array(_object(fault))),
    }

    def instances(max_rows: int) -> dict[str, Schema]:
        return {"instances": _array(_named("Instance")) | {"minItems": 1, "maxItems": max_rows}}

    predictions = {"predictions": _array(_named("Prediction")), "model_version": _TEXT}
    base = f"/v1/models/{name}"
    paths = {
        f"{base}:predict": _post("predict", "Predict rows.", _object(instances(limits.MAX_ROWS)), _object(predictions)),
        f"{base}:explain": _post(
            "explain",
            "Predict rows, and give each feature's contribution.",
            _object(instances(model.max_explained_rows), output=_TEXT | {"enum": model.output_names}),
            _object(predictions | {"explanations": _array(_named("Explanation"))}),
        ),
        base: _get("status", "The model's status and version."),
        f"{base}/metadata": _get("metadata", "The model's inputs and outputs."),
        "/v1/models": _get("models", "The model's name."),
        "/v2/health/live": _get("live", "Liveness."),
        "/v2/health/ready": _get("ready", "Readiness."),
        "/metrics": _get("metrics", "Prometheus metrics."),
    }
    info = {"title": name, "version": str(model.version)}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}
