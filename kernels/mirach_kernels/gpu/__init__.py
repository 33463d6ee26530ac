"""The GPU kernels, in Triton. `backend` runs the phases, on the tables that `resident` keeps on the `device`.

`schedule` and `match` run the programs. `scan` is the fused kernel, made of `eligibility` and `score`.
`selection` launches it, with `threshold` before it and `finalists` after it.
"""
