"""Running a SQL query once, into rows that the later steps read like any other data."""
