"""`python -m tests.gpu.compiling 90` compiles, for sm_90 and with no card, the launches of real searches.

It prints one JSON line for each kernel variant. It needs a process of its own, without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.gpu.peers import PLAIN_SHAPES, plain_dot
from mirach_indexer.encoder import Encoder
from mirach_kernels.gpu.backend import GpuBackend
from mirach_kernels.gpu.device import Device
from mirach_kernels.gpu.halves import half_backend, halves
from mirach_kernels.gpu.settings import Settings
from mirach_node.search.planner import plan
from mirach_node.shard import Shard
from mirach_protocol.requests import parse_request
from mirach_protocol.spec import parse_spec

# dim, experts, requests, whether ads have controls, storage
USUAL = [(128, 8, requests, controlled, "int8") for requests in (1, 32) for controlled in (False, True)]
AWKWARD = [(1, 1, 1, False, "int8"), (1000, 16, 2, False, "int8"), (128, 8, 1, False, "fp16")]


class Compiler(Device):
    def __init__(self, settings):
        super().__init__(torch.device("cpu"), "no card", 132, settings)
        self.compiled = {}

    def pinned(self, count, dtype):
        return self.zeros(count, dtype)

    def empty(self, shape, dtype):
        return self.zeros(shape, dtype)  # the outputs are read, though nothing has run

    def tile(self, setting, needed):
        return setting

    def launch(self, kernel, grid, *arguments, **constants):
        compiled = kernel.warmup(*arguments, grid=grid, **constants)
        self.compiled[compiled.hash] = compiled, constants


def compile_searches(capability, shapes, settings):
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )
    device = Compiler(settings)
    for dim, experts, requests, controlled, storage in shapes:
        spec = parse_spec({"dim": dim, "attributes": {"age": "integer"}})
        ones = np.ones((2048, dim), np.float32)
        backend = GpuBackend(device) if storage == "int8" else half_backend(device, ones.__getitem__)
        shard, ad = Shard(spec, backend), {"embedding": np.ones(dim, np.float32)}
        ad |= {"advertiser_id": 1} if controlled else {}
        ads = [ad | {"id": id_, "targeting": f"age in [{id_}]"} for id_ in range(1000)]
        for encoded in Encoder(spec).encode(ads):
            shard.apply(encoded.rows)
        request = {
            "k": 1,
            "attributes": {"age": 1},
            "experts": {"values": np.ones((experts, dim), np.float32)},
        }
        questions = [shard.check(parse_request(request)).questions[0] for _ in range(requests)]
        batch, _ = plan(shard._contents, questions)
        backend.search(batch if storage == "int8" else batch._replace(experts=halves(ones[: 2 * experts])))
        if (dim, requests, controlled, storage) == (128, 1, False, "int8"):
            plain_dot(backend, torch.zeros(16, dim, dtype=torch.int8), *PLAIN_SHAPES[-1])
    return list(device.compiled.values())


def describe(compiled, constants):
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    ptx = compiled.asm["ptx"]
    return {
        "kernel": compiled.name,
        **constants,
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared_bytes": compiled.metadata.shared,
        "products": sorted({" ".join(each) for each in re.findall(r"\b(\w*mma)\.\S*32\.(s8|f16)\.\2", ptx)}),
        "wide_loads": len(re.findall(r"ld\.global\S*\.(?:v4\.b32|v2\.b64)|cp\.async\.cg", ptx)),
        "byte_loads": len(re.findall(r"ld\.global\S*\.b8", ptx)),
    }


if __name__ == "__main__":
    capability = int(sys.argv[1])
    shapes = USUAL + AWKWARD if capability == 90 else [USUAL[0], USUAL[-1]]
    for each in compile_searches(capability, shapes, Settings()):
        print(json.dumps(describe(*each)))
