"""The GPU kernels, in Triton. `backend` searches the tables that `resident` keeps on the `device`.

`schedule` and `match` run the programs. `scan` is the fused kernel, made of `eligibility` and `score`.
`selection` launches it, with `threshold` before it and `finalists` after it, and `rerun` where that fails.
`recording` fixes all those launches for a shape of batch, on the buffers of the `workspace`.
"""
