"""One module per file format, each listed once in `registry`, and what they share."""
