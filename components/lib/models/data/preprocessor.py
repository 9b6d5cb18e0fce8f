from shapeline.components.lib.models.features.preprocessor import values_per_row as values_per_row  # noqa # ALIAS
from shapeline.components.lib.models.features.preprocessor import Preprocessor as Preprocessor  # ALIAS
