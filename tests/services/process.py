"""What every service shares: installing into `.cache/`, free ports, and a process that is waited for."""

import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".cache"
HOST = "127.0.0.1"
# Below those that the system gives to connections, which could take one before its service does.
# Processes start far apart, even with neighbouring ids.
_PORTS = islice(cycle(range(10_000, 32_000)), os.getpid() * 7_919 % 22_000, None)


class Unavailable(RuntimeError):
    """This machine cannot provide a service. The message says what to install."""


def program(name, advice):
    if (path := shutil.which(name)) is None:
        raise Unavailable(f"{name} is not on PATH: {advice}")
    return path


def installed(name, command):
    """The folder `.cache/NAME`, filled once by running the arguments that `command(folder)` returns."""
    folder, stamp = CACHE.resolve() / name, CACHE / f"{name}.installed"
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and folder.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            arguments = [str(argument) for argument in command(folder)]
            result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            if result.returncode:
                raise Unavailable(f"`{' '.join(arguments)}` failed:\n{result.stdout[-2000:]}")
            stamp.touch()
    return folder


def conda_programs(name, *packages):
    """The `bin` folder of these conda-forge packages."""

    def command(folder):
        micromamba = program("micromamba", f"install it, to get {', '.join(packages)} from conda-forge")
        return [micromamba, "create", "--yes", "--quiet", "-p", folder, "-c", "conda-forge", *packages]

    return installed(name, command) / "bin"


def free_ports(count):
    return list(islice(filter(_is_free, _PORTS), count))


def _is_free(port):
    with suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


def wait_until(condition, timeout_s=30.0, what="the condition"):
    """The first true result of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(0.01)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Service:
    """One process with a scratch folder. Subclasses give `command()` and `is_ready()`.

    `with Service() as service` starts it, and at the end kills it and removes the folder. In between, it
    can be stopped, killed and started again with the same ports and data.
    """

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"mirach-{type(self).__name__.lower()}-"))
        self.process = None

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    def start(self):
        with open(self.folder / "output.log", "ab") as log:
            arguments = [str(argument) for argument in self.command()]
            self.process = subprocess.Popen(
                arguments, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_up, 90, f"{type(self).__name__} to be ready")
        except BaseException:
            self.kill()
            raise

    def stop(self):
        """SIGTERM: an orderly shutdown."""
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        """SIGKILL: a crash."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def output(self):
        return (self.folder / "output.log").read_text(errors="replace")

    def _is_up(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} exited while starting:\n{self.output()[-3000:]}")
        return self.is_ready()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)


@contextmanager
def required():
    """Skips the test where a service is unavailable, except in CI, where that is a failure."""
    try:
        yield
    except Unavailable as error:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(str(error))
