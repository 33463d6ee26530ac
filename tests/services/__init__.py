"""Real services on loopback, for tests and benchmarks. One module a service."""
