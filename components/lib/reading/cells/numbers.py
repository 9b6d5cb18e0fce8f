from shapeline.components.lib.columns.numbers import PLAIN as PLAIN  # noqa # ALIAS
