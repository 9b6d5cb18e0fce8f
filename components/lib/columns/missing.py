from shapeline.components.lib.columns.values import in_either_width as in_either_width  # noqa # ALIAS
from shapeline.components.lib.columns.values import text_markers as text_markers  # noqa # ALIAS
