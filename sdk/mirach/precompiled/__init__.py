"""Compiled code made ahead of time, for an image that starts on other processors than built it.

Numba's cache serves one exact model of processor, and must be writable. So there is a cache for each
level of instructions, and a process copies the best one that it can run to a place of its own.
"""
