"""A model's status and metadata, in the forms that TensorFlow Serving's and KServe's clients read."""

from typing import Any

import pyarrow as pa

from shapeline.components.lib.core.contract import Shape

from .request_body import SIGNATURE
from .served_model import ServedModel

_TENSORFLOW_NAMES = {"float32": "float", "float64": "double"}


def model_status(name: str, model: ServedModel) -> dict[str, Any]:
    """KServe's client reads `ready`, and TensorFlow Serving's read `model_version_status`."""
    status = {"version": str(model.version), "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    return {"name": name, "ready": True, "model_version_status": [status]}


def model_metadata(name: str, model: ServedModel) -> dict[str, Any]:
    signature = {
        "inputs": {each.feature: _tensor(each.feature, each.dtype, each.shape) for each in model.card.inputs},
        "outputs": {column: _output(column, arrow_type) for column, arrow_type in model.output_types.items()},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(model.version)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }


def _output(name: str, arrow_type: pa.DataType) -> dict[str, Any]:
    if pa.types.is_list(arrow_type):
        return _tensor(name, str(arrow_type.value_type), (None,))
    return _tensor(name, str(arrow_type), ())


def _tensor(name: str, dtype: str, shape: Shape) -> dict[str, Any]:
    dimensions = [{"size": str(size or -1), "name": ""} for size in (None, *shape)]
    return {
        "dtype": "DT_" + _TENSORFLOW_NAMES.get(dtype, dtype).upper(),
        "tensor_shape": {"dim": dimensions, "unknown_rank": False},
        "name": name,
    }
