"""`mirach indexer`. The `sorter` sends each record to its key's partition, whose writer appends to the log.

`writing` holds the writer. It asks `judging` what records add to the log, and `filling` to copy another log.
"""
