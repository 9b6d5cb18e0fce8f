from shapeline.components.lib.columns.row_hash import hash_rows as hash_rows  # noqa # ALIAS
from shapeline.components.lib.columns.row_hash import mix as mix  # noqa # ALIAS
from shapeline.components.lib.columns.row_hash import value_codes as value_codes  # noqa # ALIAS
