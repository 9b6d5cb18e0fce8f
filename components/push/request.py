"""request.json: an example body for the REST `predict` call of TensorFlow Serving and KServe."""

import base64
import io
import json

import numpy as np
from PIL import Image

from shapeline.components.lib.artifacts.model_card import ModelCard, ServingInput
from shapeline.components.lib.artifacts.profile import FeatureProfile, ProfileFigures
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location

REQUEST_FILE = "request.json"
_VARYING_LENGTH = 2
_A_DATE = "2024-01-31T12:00:00"


def example_request(card: ModelCard, statistics: Location) -> str:
    """Make up one row from each feature's median or commonest value, so that the file holds nobody's real row."""
    profiles = ProfileFigures.read(statistics).splits["train"].features
    instance = {
        each.key: _example(each, card.contract.feature(each.feature), profiles.get(each.feature))
        for each in card.inputs
    }
    return json.dumps({"signature_name": "serving_default", "instances": [instance]}, indent=1) + "\n"


def _example(served: ServingInput, feature: Feature, profile: FeatureProfile | None) -> object:
    if feature.encoded_image:
        picture = io.BytesIO()
        Image.new("RGB", (8, 8), "grey").save(picture, "PNG")
        return {"b64": base64.b64encode(picture.getvalue()).decode()}
    shape = [size or _VARYING_LENGTH for size in served.shape]
    if served.dtype == "string":
        return np.full(shape, _text(feature, profile)).tolist()
    return np.full(shape, _number(feature, profile)).tolist()


def _number(feature: Feature, profile: FeatureProfile | None) -> float:
    median = (profile and profile.median) or 0
    return float(f"{median:.6g}") if feature.is_float else round(median)


def _text(feature: Feature, profile: FeatureProfile | None) -> str:
    if feature.kind == "datetime":
        return _A_DATE
    if feature.is_integer:
        return "0"
    if feature.kind == "text":
        return "some words"
    return profile.top_values[0].value if profile and profile.top_values else ""
