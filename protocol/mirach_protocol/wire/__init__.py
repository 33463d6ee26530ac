"""The gRPC API: its schema, its messages to and from Python values, and how to connect."""
