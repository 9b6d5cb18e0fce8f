from shapeline.components.lib.sources.registry import FileSource as FileSource  # noqa # ALIAS
from shapeline.components.lib.sources.registry import digest_files as digest_files  # noqa # ALIAS
