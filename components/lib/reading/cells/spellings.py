from shapeline.components.lib.columns.retyped import retypable as retypable  # noqa # ALIAS
