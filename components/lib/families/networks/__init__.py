"""The family of Keras networks."""
