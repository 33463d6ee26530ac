"""Pure decisions: an index and what is seen of it in, its status and the writes to make out."""
