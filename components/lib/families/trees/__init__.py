"""Gradient-boosted trees: CatBoost or scikit-learn trains them, and plain TensorFlow operations run them."""
