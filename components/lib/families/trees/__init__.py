"""Gradient-boosted trees: CatBoost or XGBoost trains them, and plain TensorFlow operations run them."""
