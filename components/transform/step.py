"""The transform step."""

from shapeline.components.lib.artifacts.types import Input, Output, Table

from .settings import TransformSettings


def transform(raw_table: Input[Table], table: Output[Table], settings: TransformSettings) -> None:
    """Trace the user's function, check it on real rows, and add the columns that it derives to the table.

    The traced graph travels on with the table and the records, and is exported inside the model.
    """
    from shapeline.components.lib.core import progress
    from shapeline.components.lib.core.wording import listed

    from .write_table import write_derived_table

    names = [feature.name for feature in write_derived_table(raw_table, table, settings).features if feature.derived]
    progress.detail(f"Derived {listed(names)}.")
    table.metadata.update(derived_features=len(names))
