from shapeline.components.lib.columns.cells import cell_text as cell_text  # noqa # ALIAS
