"""Data validation, for a run's rows and for a model's new rows alike.

`rows` finds bad rows, `curated_schema` applies a user's schema, `validator` compares whole columns with their
`history`, and `gate` decides whether the data passes.
"""
