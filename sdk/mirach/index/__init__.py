"""The engine in this process. `engine` has its calls, and `holdings` its write side.

A server adds `warming` before it is ready, and `swapping` to follow its model's files.
"""

from mirach.index.engine import Index

__all__ = ["Index"]
