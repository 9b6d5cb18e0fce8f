"""What one request may hold, and how much work may wait."""

MAX_BODY_BYTES = 16 << 20
BODY_SECONDS = 60
"""The time in which a body must arrive."""
MAX_ROWS = 10_000
MAX_CELLS = 1 << 24
"""Rows times distinct keys. Rows that each have keys of their own make a table far larger than their JSON."""
MAX_PIXELS = 1 << 26
"""In all the pictures of a request, once they are decoded."""
MAX_EXPLAINED_ROWS = 100
MAX_CONTRIBUTIONS = 10_000
"""Rows times features, since a row of a wide table takes longer to explain. One row is always allowed."""

MAX_OPEN_PREDICTIONS = 1024
MAX_OPEN_EXPLANATIONS = 16
MAX_OPEN_BYTES = 256 << 20
"""In the bodies of the open requests of one route."""
