from shapeline.components.lib.training.estimator import write_tensorboard as write_tensorboard  # ALIAS
