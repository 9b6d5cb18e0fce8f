from shapeline.components.lib.sources.batch import load_table as load_table  # noqa # ALIAS
from shapeline.components.lib.sources.batch import save_table as save_table  # noqa # ALIAS
