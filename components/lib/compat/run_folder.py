"""Run folders whose `model/` does not hold its own schema and statistics."""

from shapeline.components.lib.core.storage import Location


def files_beside_model(model: Location) -> list[Location]:
    """List the files of its run that such a model needs to read and check new rows. Today's models need none."""
    if model.name != "model" or (model / "statistics").exists():
        return []
    return [file for name in ("statistics", "schema.pbtxt", "run.json") for file in (model.parent / name).files()]
