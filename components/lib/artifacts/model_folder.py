from shapeline.components.lib.artifacts.run_parts import run_record_in as run_record_in  # noqa # ALIAS
from shapeline.components.lib.artifacts.run_parts import find_model as find_model  # noqa # ALIAS
