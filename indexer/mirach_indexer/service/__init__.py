"""`mirach indexer`: the sorter sends each record to its key's partition, whose writer appends to the log."""
