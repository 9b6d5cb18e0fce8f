from shapeline.components.lib.checks.history import MIN_VALUE_COUNT as FEWEST_ROWS_OF_A_KNOWN_VALUE  # noqa # ALIAS
