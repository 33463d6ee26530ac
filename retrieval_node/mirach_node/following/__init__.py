"""Keeps a shard in step with its partitions of the index log."""
