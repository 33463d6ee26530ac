"""The CPU kernel. `search` runs the phases; `match`, `eligibility`, `score` and `selection` do the work.

Below them, `lanes` gives Numba a vector type, and `isa` holds all that differs between processors.
"""
