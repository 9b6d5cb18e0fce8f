from shapeline.components.lib.scoring.job import write_predictions as write_predictions  # ALIAS
