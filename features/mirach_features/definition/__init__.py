"""The Python API that features are written in, and the plain-data config that each compiles to."""
