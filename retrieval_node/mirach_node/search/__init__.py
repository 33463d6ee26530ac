"""From requests to kernel batches, and from rankings to replies and explanations."""
