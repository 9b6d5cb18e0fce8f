"""Any supported file to typed, split Parquet that remembers file and row."""
