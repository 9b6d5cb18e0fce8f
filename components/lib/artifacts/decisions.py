from shapeline.components.lib.artifacts.model_card import Decision as Decision  # ALIAS
from shapeline.components.lib.artifacts.model_card import Intervals as Intervals  # ALIAS
