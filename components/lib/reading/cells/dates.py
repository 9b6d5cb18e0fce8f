from shapeline.components.lib.columns.dates import ISO as ISO  # noqa # ALIAS
from shapeline.components.lib.columns.dates import MONTH_NUMBERS as MONTH_NUMBERS  # noqa # ALIAS
from shapeline.components.lib.columns.dates import DATE_ORDERS as ORDERS  # noqa # ALIAS
from shapeline.components.lib.columns.dates import WRITTEN as WRITTEN  # noqa # ALIAS
from shapeline.components.lib.columns.dates import as_times as as_times  # noqa # ALIAS
from shapeline.components.lib.columns.dates import nanoseconds as nanoseconds  # noqa # ALIAS
from shapeline.components.lib.columns.dates import parse_dates as read_dates  # noqa # ALIAS
