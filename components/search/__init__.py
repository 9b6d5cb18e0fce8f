"""AdaNet on Keras 3."""
