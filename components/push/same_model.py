"""Whether two folders hold the same model: the same description, operations, constants, weights and vocabularies.

Their bytes cannot tell, as a SavedModel holds names that TensorFlow numbers anew in each process.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.artifacts.versions import GRAPH_FILE
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.versioned_json import leaves

_EXACT: Any = {
    "contract": True,
    "inputs": True,
    "spellings": True,
    "class_weights": True,
    "members": {"__all__": {"name"}},
}
_FITTED_LAST: Any = {"members": {"__all__": {"weight"}}, "bias": True, "decision": True, "intervals": True}
"""What is fitted after the members need only be close: a replay solves for it among fewer candidates."""

_SIGNATURES = ("serving_default", "__saved_model_init_op")
"""The second fills the lookup tables."""
_NAMING_ATTRIBUTES = ("shared_name", "debug_name", "config_proto")
_NAMES_OF_VARIABLES = "_CHECKPOINTABLE_OBJECT_GRAPH"


def is_same_model(model: Location, version: Location) -> bool:
    if not ModelCard.is_in(version):
        return False
    cards = [ModelCard.read(folder) for folder in (model, version)]
    exact = [card.model_dump(mode="json", include=_EXACT) for card in cards]
    fitted = [card.model_dump(mode="json", include=_FITTED_LAST) for card in cards]
    if exact[0] != exact[1] or not _is_close(*fitted):
        return False
    if _has_same_files(model / SAVED_MODEL, version):
        return True

    with (model / SAVED_MODEL).local_copy() as one, version.local_copy() as other:
        return _compute_the_same(one, other, may_differ=[each for each in leaves(fitted) if isinstance(each, float)])


def _has_same_files(saved_model: Location, version: Location) -> bool:
    files = sorted(saved_model.files(), key=lambda file: file.name != GRAPH_FILE)
    pairs = ((file, version / file.relative_to(saved_model)) for file in files)
    return all(copy.is_file() and copy.size() == file.size() and copy.xxh128() == file.xxh128() for file, copy in pairs)


def _is_close(one: object, other: object) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_close(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-3)
    return one == other


def _compute_the_same(one: Path, other: Path, may_differ: Sequence[float]) -> bool:
    """Compare assets, variables and graphs. Constants may differ where both hold values of `may_differ`."""
    if _assets(one) != _assets(other):
        return False
    return _have_equal_variables(one, other) and _have_equal_graphs(one, other, np.array(may_differ))


def _assets(folder: Path) -> list[str]:
    return [file.xxh128() for file in Location(folder / "assets").files()]


def _have_equal_variables(*folders: Path) -> bool:
    # TensorFlow takes seconds to import, and most pushes never get here.
    from shapeline.components.lib.core.frameworks import tf

    one, other = (tf.train.load_checkpoint(str(folder / "variables" / "variables")) for folder in folders)
    shapes = one.get_variable_to_shape_map()
    if shapes != other.get_variable_to_shape_map():
        return False
    return not any(
        _differs(one.get_tensor(key), other.get_tensor(key)).any() for key in shapes.keys() - {_NAMES_OF_VARIABLES}
    )


def _differs(one: Any, other: Any) -> np.ndarray:
    """Mark the elements that differ. NaN equals NaN."""
    one, other = np.asarray(one), np.asarray(other)
    return np.asarray((one != other) & ((one == one) | (other == other)))


def _have_equal_graphs(one: Path, other: Path, may_differ: np.ndarray) -> bool:
    pairs = itertools.zip_longest(_operations(one), _operations(other))
    return all(None not in pair and _are_equal_operations(*pair, may_differ) for pair in pairs)


def _are_equal_operations(one: Any, other: Any, may_differ: np.ndarray) -> bool:
    if one.op != other.op:
        return False
    if _attributes(one) == _attributes(other):
        return True
    if one.op != "Const":
        return False
    from shapeline.components.lib.core.frameworks import tf

    values = [tf.make_ndarray(node.attr["value"].tensor) for node in (one, other)]
    if values[0].shape != values[1].shape or values[0].dtype.kind != "f":
        return False
    differs = _differs(*values)
    return all(np.isin(each[differs], may_differ.astype(each.dtype)).all() for each in values)


def _attributes(node: Any) -> dict[str, bytes]:
    return {
        name: value.SerializeToString(deterministic=True)
        for name, value in node.attr.items()
        if not name.startswith("_") and name not in _NAMING_ATTRIBUTES and not _functions_in(value)
    }


def _functions_in(attribute: Any) -> list[str]:
    return [attribute.func.name] if attribute.HasField("func") else [each.name for each in attribute.list.func]


def _operations(folder: Path) -> Iterator[Any]:
    """Yield the operations that serving runs, in an order that does not depend on the numbers in their names."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    graph = SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs[0]
    nodes = {node.name: node for node in graph.graph_def.node}
    functions = {function.signature.name: function for function in graph.graph_def.library.function}
    signatures = [graph.signature_def[name] for name in _SIGNATURES]
    waiting = [signature.outputs[key].name for signature in signatures for key in sorted(signature.outputs)]

    def with_callees(node: Any) -> Iterator[Any]:
        yield node
        for name in (name for key in sorted(node.attr) for name in _functions_in(node.attr[key])):
            for inner in functions.pop(name).node_def if name in functions else ():
                yield from with_callees(inner)

    for reference in waiting:
        if node := nodes.pop(reference.lstrip("^").partition(":")[0], None):
            yield from with_callees(node)
            waiting.extend(node.input)
