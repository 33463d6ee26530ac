"""Exact, real-time ad retrieval."""
