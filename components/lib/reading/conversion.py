from shapeline.components.lib.dataset.convert import whole_tables as whole_tables  # noqa # ALIAS
