from shapeline.components.lib.columns.cells import Cells as Cells  # noqa # ALIAS
