"""Builds the Containerfile and runs the result, with Debian's buildah, as root. It pulls no image."""

import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

from tests.services.process import Unavailable, installed, program

ROOT = Path(__file__).parents[2]
_ADVICE = "run `apt-get install buildah runc debootstrap`"


def _bootstrap(folder):
    return [program("debootstrap", _ADVICE), "--variant=minbase", "bookworm", folder]


class Image:
    """`arguments` are the Containerfile's. Its base is a minimal Debian from debootstrap."""

    def __init__(self, **arguments):
        if os.geteuid():
            raise Unavailable("debootstrap needs root")
        self._programs = program("buildah", _ADVICE), program("runc", _ADVICE)
        self._base, self._arguments = installed("debian-bookworm", _bootstrap), arguments

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="mirach-image-"))
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        shutil.rmtree(self._folder)

    def run(self, *command, **variables):
        """Standard output. It runs as the image's user, with no network, an empty /tmp, and /examples."""
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
        scratch.chmod(0o1777)
        options = ["--network=none", f"--volume={scratch}:/tmp", f"--volume={ROOT}/examples:/examples:ro"]
        options += ["--workingdir=/examples", *(f"--env={name}={value}" for name, value in variables.items())]
        return self._buildah("run", *options, self._container, "--", *command)

    def _build(self):
        base = self._buildah("from", "scratch")
        self._buildah("add", base, self._base, "/")
        # pip should trust what this machine trusts, such as a company's mirror.
        self._buildah("add", base, Path(ssl.get_default_verify_paths().cafile).resolve(), "/etc/machine.crt")
        self._buildah(
            "config", "--env=PIP_CERT=/etc/machine.crt", f"--env=PATH=/usr/sbin:/sbin:{os.defpath}", base
        )
        self._buildah("commit", "--rm", base, "localhost/base")
        arguments = {"BASE": "localhost/base"} | self._arguments
        options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
        self._buildah("build", "--network=host", "--pull-never", "--tag=localhost/mirach", *options, ROOT)
        self._container = self._buildah("from", "--pull-never", "localhost/mirach")
        self.root = Path(self._buildah("mount", self._container))

    def _buildah(self, verb, *arguments):
        buildah, runc = self._programs
        storage = [f"--root={self._folder}/root", f"--runroot={self._folder}/run", "--storage-driver=vfs"]
        runtime = [f"--runtime={runc}"] if verb in ("build", "run") else []
        command = list(map(str, [buildah, *storage, verb, *runtime, *arguments]))
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"buildah {verb} failed:\n{result.stdout[-2000:]}{result.stderr[-3000:]}")
        return result.stdout.strip()
