"""The index log: its topics, its partitions and its format, and how to read it. See docs/streaming.md."""
