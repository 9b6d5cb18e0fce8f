"""The columns that the user's function derives from the raw ones."""
