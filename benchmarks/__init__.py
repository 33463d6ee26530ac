"""Benchmarks against peers and the hardware's limits. Run one with `make bench-NAME`."""
