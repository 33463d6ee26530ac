"""Configs to one flat plan that shares their common nodes, and the values that it gives."""
