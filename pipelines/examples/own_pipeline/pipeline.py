"""Shapeline's `ingest` inside a KFP pipeline of your own, followed by a component of your own.

python pipeline.py IMAGE pipeline.yaml
"""

import json
import sys
from importlib.resources import files
from typing import Any

from kfp import compiler, components, dsl


def imported_ingest() -> Any:
    from shapeline.components import ingest_op

    return ingest_op


def loaded_ingest() -> Any:
    """A copy of component.yaml is all that this way needs: Shapeline need not be installed where you compile."""
    return components.load_component_from_text((files("shapeline.components.ingest") / "component.yaml").read_text())


def own_pipeline(ingest: Any, image: str) -> Any:
    @dsl.component(base_image=image, install_kfp_package=False)
    def count_rows(table: dsl.Input[dsl.Dataset]) -> int:
        from pathlib import Path

        import pyarrow.parquet

        return sum(pyarrow.parquet.read_metadata(file).num_rows for file in Path(table.path).rglob("*.parquet"))

    @dsl.pipeline(name="count-rows")
    def pipeline(data: str) -> int:
        reading = ingest(train_data=data, settings=json.dumps({"split": {"eval": 0.1, "test": 0.1}}))
        reading.set_container_image(image)
        # KFP's cache knows the data's location and not its content, so it would serve old rows.
        reading.set_caching_options(False)
        return count_rows(table=reading.outputs["table"]).output

    return pipeline


if __name__ == "__main__":
    compiler.Compiler().compile(own_pipeline(imported_ingest(), image=sys.argv[1]), sys.argv[2])
