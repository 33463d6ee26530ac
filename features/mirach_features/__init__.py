"""Features that are released one by one and executed as one plan."""
