"""Stands in for a card's streams and CUDA graphs, and keeps to their rules.

A capture runs nothing. It notes each launch and copy with its arguments as they are then, and knows tensors
by address alone. So a replay goes wrong if it depends on a host value, or on memory that has been freed.
"""

import contextlib
import threading
from types import SimpleNamespace

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class Address:
    def __init__(self, tensor):
        self.storage, self.dtype = StorageWeakRef(tensor.untyped_storage()), tensor.dtype
        self.place = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        assert not self.storage.expired(), "a graph uses memory that has been freed"
        storage = torch.UntypedStorage._new_with_weak_ptr(self.storage.cdata)
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.place)


class Graph(TorchDispatchMode):
    def __init__(self, recorder):
        super().__init__()
        self.recorder, self.nodes = recorder, []

    def capture_begin(self, capture_error_mode):
        assert capture_error_mode != "global", "other threads' calls would break the capture"
        assert self.recorder.here.stream, "the default stream cannot be captured"
        self.recorder.here.graph = self.__enter__()

    def capture_end(self):
        self.recorder.here.graph = self.__exit__(None, None, None)
        if self.recorder.failure:
            raise RuntimeError(self.recorder.failure)
        self.recorder.graphs.append(self)

    def __torch_dispatch__(self, operation, types, arguments, options=None):
        is_copy = operation is torch.ops.aten.copy_.default and arguments[2:] == (True,)
        assert is_copy or operation is torch.ops.aten.zero_.default, f"{operation} may allocate or wait"
        self.note(operation, arguments, {})
        return arguments[0]

    def note(self, call, arguments, constants):
        self.nodes.append((call, tree_map_only(torch.Tensor, Address, arguments), constants))

    def replay(self):
        self.recorder.replays += 1
        for call, arguments, constants in self.nodes:
            call(*tree_map_only(Address, Address.tensor, arguments), **constants)


class Here(threading.local):
    stream = graph = None


class Recorder:
    def __init__(self, device, monkeypatch):
        self.graphs, self.replays, self.waits, self.failure, self.here = [], 0, 0, None, Here()
        launch, capture = device.launch, type(device).capture
        card = SimpleNamespace(is_card=True, name="the card", capture_failure=None, _capture_stream="side")

        def launching(*arguments, **constants):
            if self.here.graph:
                self.here.graph.note(launch, arguments, constants)
            else:
                launch(*arguments, **constants)

        device.launch, device.wait, device.capture = launching, self.wait, lambda steps: capture(card, steps)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Graph(self))
        monkeypatch.setattr(torch.cuda, "stream", self.stream)

    def wait(self):
        assert not self.here.graph, "a capture cannot wait"
        self.waits += 1

    @contextlib.contextmanager
    def stream(self, stream):
        self.here.stream = stream
        try:
            yield
        finally:
            self.here.stream = None
