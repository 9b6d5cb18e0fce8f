from shapeline.components.lib.sources.formats.base import has_suffix as has_suffix  # noqa # ALIAS
