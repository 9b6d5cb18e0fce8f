"""A model that has passed its gates, and the files of the version that it would be."""

import base64
import datetime
import io
import json
from dataclasses import dataclass

import numpy as np
from PIL import Image

from shapeline.components.lib.artifacts.lineage import Lineage
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard, ServingInput
from shapeline.components.lib.artifacts.profile import FeatureProfile, Profile
from shapeline.components.lib.artifacts.versions import Version, private_folder
from shapeline.components.lib.checks.reference import write_reference
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.storage import Location

_HELD_OUT_FILE = "held_out.npz"
_NOT_COPIED = {SAVED_MODEL, "schema", "statistics", "private", "tensorboard", "trained", _HELD_OUT_FILE}

REQUEST_FILE = "request.json"
_VARYING_LENGTH = 2
_EXAMPLE_DATE = "2024-01-31T12:00:00"


def utc_now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Candidate:
    name: str
    model: Location
    schema: Location
    statistics: Location
    evaluation: Location
    report: Location | None
    lineage: Lineage

    def write(self, content: Location, private: Location) -> None:
        """Write what is served to `content`, and the files that could reveal training rows to `private`."""
        (self.model / SAVED_MODEL).copy_to(content)
        for part in set(self.model.names()) - _NOT_COPIED:
            (self.model / part).copy_to(content / part)
        private_folder(self.model).copy_to(private)
        (private / _HELD_OUT_FILE).remove()
        write_reference(content, self.schema, self.statistics)
        (self.evaluation / Metrics.file_name).copy_to(content / Metrics.file_name)
        if self.report:
            self.report.copy_to(content / "report.html")
        (content / REQUEST_FILE).write_text(example_request(ModelCard.read(content), content / "statistics"))
        Version(name=self.name, pushed=utc_now(), lineage=self.lineage).write(content)


def example_request(card: ModelCard, statistics: Location) -> str:
    """Write a body for the REST `predict` call of TensorFlow Serving and KServe.

    Its one row is made of each feature's median or most frequent value, so it is nobody's real row.
    """
    profiles = Profile.read(statistics).splits["train"].features
    instance = {
        each.key: _example(each, card.contract.feature(each.feature), profiles.get(each.feature))
        for each in card.inputs
    }
    return json.dumps({"signature_name": "serving_default", "instances": [instance]}, indent=1) + "\n"


def _example(served: ServingInput, feature: Feature, profile: FeatureProfile | None) -> object:
    if feature.encoded_image:
        image = io.BytesIO()
        Image.new("RGB", (8, 8), "grey").save(image, "PNG")
        return {"b64": base64.b64encode(image.getvalue()).decode()}
    shape = [size or _VARYING_LENGTH for size in served.shape]
    if served.dtype == "string":
        return np.full(shape, _text(feature, profile)).tolist()
    return np.full(shape, _number(feature, profile)).tolist()


def _number(feature: Feature, profile: FeatureProfile | None) -> float:
    median = (profile and profile.median) or 0
    return float(f"{median:.6g}") if feature.is_float else round(median)


def _text(feature: Feature, profile: FeatureProfile | None) -> str:
    if feature.kind == "datetime":
        return _EXAMPLE_DATE
    if feature.is_integer:
        return "0"
    if feature.kind == "text":
        return "some words"
    return profile.top_values[0].value if profile and profile.top_values else ""
