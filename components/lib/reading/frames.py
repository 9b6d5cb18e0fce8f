from shapeline.components.lib.dataset.describe import to_table as to_table  # noqa # ALIAS
