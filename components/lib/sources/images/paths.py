from shapeline.components.lib.sources.images.columns import is_absolute as is_absolute  # noqa # ALIAS
