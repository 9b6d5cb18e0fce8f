"""A model family and a file format for Shapeline. A module each, so that reading data imports no TensorFlow."""
