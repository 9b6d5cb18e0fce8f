from shapeline.components.lib.models.features.raw import Specs as Specs  # noqa # ALIAS
from shapeline.components.lib.models.features.encoder import DataSummary as Scale  # noqa # ALIAS
