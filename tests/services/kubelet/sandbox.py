"""A container's process: bubblewrap gives it a root, a user, a host name and process ids of its own."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

from tests.services.process import HOST, Unavailable, conda_programs

CHECKOUT = Path(__file__).resolve().parents[3]
ENTRYPOINT, USER = ["mirach"], 65532
_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/sys", "/etc/ld.so.cache", "/etc/ssl"]
_NAMESPACES = ["--unshare-user", "--unshare-pid", "--unshare-uts", "--as-pid-1", "--die-with-parent"]


@functools.cache
def program():
    path = shutil.which("bwrap") or str(conda_programs("bubblewrap", "bubblewrap") / "bwrap")
    trial = [path, *_NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if (result := subprocess.run(trial, capture_output=True, text=True)).returncode:
        raise Unavailable(f"bubblewrap needs Linux with user namespaces allowed: {result.stderr.strip()}")
    return path


@functools.cache
def _image_environment():
    wheel = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]
    return {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHONPATH": ":".join(str((CHECKOUT / name).parent) for name in wheel["wheel"]["packages"]),
        "PYTHONUNBUFFERED": "1",
        "HOME": "/tmp",
        "GRPC_DNS_RESOLVER": "native",  # c-ares would merge the lines of /etc/hosts that share a name
    }


class Sandbox:
    def __init__(self, pod, spec, variables):
        security = pod.manifest["spec"].get("securityContext", {}) | spec.get("securityContext", {})
        self._address, self.termination_log = pod.address, pod.folder / f"{spec['name']}.termination"
        self.termination_log.write_text("")
        api = {"KUBERNETES_SERVICE_HOST": HOST, "KUBERNETES_SERVICE_PORT": str(pod.kubelet.cluster.port)}
        variables = _image_environment() | pod.kubelet.environment | api | variables
        self._variables = {name: self._local(value) for name, value in variables.items()}
        self._variables["HOSTNAME"] = pod.hostname
        files = {
            "passwd": f"mirach:x:{USER}:{USER}::/tmp:/usr/sbin/nologin",
            "nsswitch.conf": "hosts: files",
            "host.conf": "multi on",
            "resolv.conf": f"nameserver {pod.address}",  # so that no lookup leaves the pod
        }
        options = [*_NAMESPACES, "--hostname", pod.hostname, "--chdir", spec.get("workingDir", "/")]
        options += ["--uid", security.get("runAsUser", USER), "--gid", security.get("runAsGroup", USER)]
        options += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", "/etc"]
        options += ["--ro-bind", pod.folder / "etc", "/run/etc"]
        for name, text in files.items():
            (pod.folder / "etc" / name).write_text(text + "\n")
        for name in [*files, "hosts"]:
            options += ["--symlink", f"/run/etc/{name}", f"/etc/{name}"]
        options += ["--bind", self.termination_log, spec["terminationMessagePath"]]
        for mount in sorted(spec.get("volumeMounts", []), key=lambda mount: mount["mountPath"]):
            volume = pod.volumes[mount["name"]]
            if not (source := volume.folder / mount.get("subPath", "")).exists():
                source.mkdir(parents=True)
            is_writable = volume.is_writable and not mount.get("readOnly")
            options += ["--bind" if is_writable else "--ro-bind", source, mount["mountPath"]]
        options += ["--bind", CHECKOUT, CHECKOUT]
        for path in [*_SYSTEM, sys.base_prefix, sys.prefix]:
            options += ["--ro-bind-try", path, path]
        self._options = options + (["--remount-ro", "/"] if security.get("readOnlyRootFilesystem") else [])

    def start(self, command, output):
        """The process, with `send(signal)` for the command inside it."""
        reading, writing = os.pipe()
        arguments = [program(), *self._options, "--info-fd", writing, "--", *map(self._local, command)]
        process = subprocess.Popen(
            list(map(str, arguments)),
            env=self._variables,
            pass_fds=[writing],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        os.close(writing)
        with open(reading) as info:
            inner = json.loads(info.read() or "{}").get("child-pid", process.pid)

        def send(signal):
            with suppress(ProcessLookupError):
                if process.poll() is None:
                    os.kill(inner, signal)

        process.send = send
        return process

    def _local(self, text):
        return text.replace("0.0.0.0", self._address)
