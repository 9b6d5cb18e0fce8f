from shapeline.components.lib.models.features.dates import iso_dates as iso_dates  # ALIAS
