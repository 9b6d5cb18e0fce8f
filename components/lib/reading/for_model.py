from shapeline.components.lib.dataset.dataset import MapPieces as MapSpans  # noqa # ALIAS
from shapeline.components.lib.dataset.dataset import Dataset as ModelInput  # noqa # ALIAS
from shapeline.components.lib.dataset.dataset import in_this_process as in_this_process  # noqa # ALIAS
from shapeline.components.lib.dataset.for_model import open_for_model as open_for_model  # noqa # ALIAS
from shapeline.components.lib.compat.reading import reading_options_for as reading_options_for  # noqa # ALIAS
