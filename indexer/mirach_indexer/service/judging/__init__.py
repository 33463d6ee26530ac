"""Which entries a batch of records adds to the log, given what its partitions already hold."""
