from shapeline.components.lib.columns.names import fold as fold  # noqa # ALIAS
from shapeline.components.lib.columns.names import match_names as match_names  # noqa # ALIAS
