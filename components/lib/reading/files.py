from shapeline.components.lib.dataset.describe import Description as Description  # noqa # ALIAS
from shapeline.components.lib.dataset.describe import describe as describe  # noqa # ALIAS
