"""Point-in-time training data from Parquet and CSV logs."""
