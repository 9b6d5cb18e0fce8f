from shapeline.components.lib.sources.formats.registry import open_files  # noqa # ALIAS
from shapeline.components.lib.sources.options import ReadOptions  # noqa # ALIAS
open_source = lambda at, options: [open_files(at, ReadOptions.of(options)).readers]  # noqa # ALIAS
