"""Sharded tf.Example files with their manifest, and their reader."""
