from shapeline.components.lib.core.wording import SpreadsheetWriter as SpreadsheetWriter  # noqa # ALIAS
