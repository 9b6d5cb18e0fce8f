"""TFDV statistics of every split."""
