"""From sources to typed Arrow tables. `dataset.open_dataset` is the one driver, for training and for new rows."""
