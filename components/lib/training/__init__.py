"""What every family of models trains with: the data, folds, the head, devices, and the `Learner` base class."""
