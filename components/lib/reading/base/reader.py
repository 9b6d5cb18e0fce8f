from shapeline.components.lib.sources.batch import BadRow as BadRow  # noqa # ALIAS
from shapeline.components.lib.dataset.dataset import Chunk as FileSpan  # noqa # ALIAS
