from shapeline.components.lib.dataset.fit import format_to_store as format_to_store  # noqa # ALIAS
