"""grpcurl, which knows a server only by reflection: the one on PATH, or else conda-forge's."""

import json
import shutil
import subprocess

from tests.services.process import conda_programs


def grpcurl(address, *arguments, data=None):
    program = shutil.which("grpcurl") or conda_programs("grpcurl", "grpcurl") / "grpcurl"
    message = [] if data is None else ["-d", data if isinstance(data, str) else json.dumps(data)]
    return subprocess.run(
        [program, "-plaintext", *message, address, *arguments], capture_output=True, text=True, timeout=30
    )
