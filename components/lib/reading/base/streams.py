from shapeline.components.lib.sources.formats.streams import chunks as chunks  # noqa # ALIAS
