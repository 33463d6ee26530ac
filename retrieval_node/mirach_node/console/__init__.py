"""A read-only page that answers "why is my ad not serving?". `server` guards it, and `views` fills it."""
