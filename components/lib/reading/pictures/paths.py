from shapeline.components.lib.sources.images.paths import is_absolute as is_absolute  # noqa # ALIAS
