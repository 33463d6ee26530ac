"""From logs to examples, each with only what was known before its time."""
