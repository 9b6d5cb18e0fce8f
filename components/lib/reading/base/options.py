from shapeline.components.lib.sources.options import DataOptions as DataOptions  # noqa # ALIAS
from shapeline.components.lib.sources.options import IngestSettings as IngestSettings  # noqa # ALIAS
from shapeline.components.lib.sources.options import SplitOptions as SplitOptions  # noqa # ALIAS
