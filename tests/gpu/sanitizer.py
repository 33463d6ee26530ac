"""Makes the interpreter show faults that it would hide: stray addresses, stale memory and launch order."""

import numpy as np


def sanitize(monkeypatch):
    import torch
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    from mirach_kernels.gpu.device import Device

    spans, launch, set_place = [], GridExecutor.__call__, InterpreterBuilder.set_grid_idx

    def noting_tensors(self, *arguments, **constants):
        flat = [part for each in arguments for part in (each if isinstance(each, tuple) else [each])]
        tensors = sorted((each.data_ptr(), each.nbytes) for each in flat if torch.is_tensor(each))
        spans[:] = np.array([(0, 0), *tensors], np.uint64).cumsum(axis=1).T
        launch(self, *arguments, **constants)

    def check_addresses(name, pointers_at, mask_at):
        access = getattr(InterpreterBuilder, name)

        def checked(self, *arguments):
            addresses, (starts, ends) = arguments[pointers_at].data[arguments[mask_at].data != 0], spans
            assert (addresses < ends[starts.searchsorted(addresses, "right") - 1]).all(), (
                "outside every tensor"
            )
            return access(self, *arguments)

        monkeypatch.setattr(InterpreterBuilder, name, checked)

    def backwards(self, *place):
        set_place(self, *(size - 1 - at for size, at in zip(self.grid_dim, place, strict=True)))

    monkeypatch.setattr(GridExecutor, "__call__", noting_tensors)
    monkeypatch.setattr(InterpreterBuilder, "set_grid_idx", backwards)
    monkeypatch.setattr(Device, "empty", lambda self, shape, dtype: self.zeros(shape, dtype).sub_(99))
    monkeypatch.setattr(Device, "pinned", Device.empty)
    check_addresses("create_masked_load", 0, 1)
    check_addresses("create_masked_store", 0, 2)
    check_addresses("create_atomic_rmw", 1, 3)
