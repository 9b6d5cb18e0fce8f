"""Image files that a folder holds or a table names, as columns of bytes."""
