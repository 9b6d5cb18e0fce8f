from shapeline.components.lib.training.folds import read_codes as read_codes  # ALIAS
