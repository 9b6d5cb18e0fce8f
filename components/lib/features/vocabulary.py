from shapeline.components.lib.features.transforms import Vocabularies as Vocabularies  # noqa # ALIAS
from shapeline.components.lib.features.transforms import frequent as frequent  # ALIAS
from shapeline.components.lib.features.transforms import value_counts as value_counts  # ALIAS
from shapeline.components.lib.features.transforms import keys_of as keys_of  # ALIAS
