from shapeline.components.lib.sources.formats import csv as csv  # noqa # ALIAS
