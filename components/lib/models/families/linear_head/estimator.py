from shapeline.components.lib.models.families.linear.estimator import LinearEstimator as HeadEstimator  # noqa # ALIAS
