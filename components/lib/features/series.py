from shapeline.components.lib.features.arrays import SeriesEncoder as SeriesEncoder  # ALIAS
