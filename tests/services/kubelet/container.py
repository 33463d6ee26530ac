"""One container: its start, its probes, its end and its restarts."""

import signal
import time

from tests.services.kubelet.probes import Probe, attempt
from tests.services.kubelet.references import Missing, environment, expand
from tests.services.kubelet.sandbox import ENTRYPOINT, Sandbox


def timestamp():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Container:
    def __init__(self, pod, spec, policy):
        if "restartPolicy" in spec or "postStart" in spec.get("lifecycle", {}):
            raise NotImplementedError("sidecars and postStart hooks")
        self.pod, self.spec, self._policy = pod, spec, policy
        self.state, self._last_state = {"waiting": {"reason": "ContainerCreating"}}, {}
        self.is_ready = self._has_started = False
        self._process, self._runs, self._start_at, self._kill_at = None, 0, 0.0, None

    @property
    def exit_code(self):
        """None unless it has ended for good."""
        return self.state.get("terminated", {}).get("exitCode")

    def status(self):
        return {
            "name": self.spec["name"],
            "image": self.spec["image"],
            "imageID": "",
            "ready": self.is_ready,
            "started": self._has_started,
            "restartCount": max(self._runs - 1, 0),
            "state": self.state,
            "lastState": self._last_state,
        }

    def step(self):
        if "waiting" in self.state and not self.pod.is_ending and time.monotonic() >= self._start_at:
            self._start()
        if "running" not in self.state:
            return
        if self._process is None:
            self._has_started, self.is_ready = True, bool(self.pod.kubelet.is_ready(self.pod.manifest))
        elif self._process.poll() is not None:
            self._end(self._process.returncode)
        elif self._kill_at is not None and time.monotonic() >= self._kill_at:
            self.kill()
        else:
            self._probe()

    def stop(self, grace_s):
        """The preStop hook, SIGTERM, and SIGKILL when the time is up."""
        deadline = time.monotonic() + grace_s
        if "running" not in self.state:
            return
        if self._process is None:
            self._end(0)
        elif self._kill_at is None:
            if hook := self.spec.get("lifecycle", {}).get("preStop"):
                attempt(hook, self, grace_s)
            self._process.send(signal.SIGTERM)
            self._kill_at = max(deadline, time.monotonic() + 2)
        else:
            self._kill_at = min(self._kill_at, deadline + 2)

    def kill(self):
        if process := self._process:
            process.send(signal.SIGKILL)
            process.wait()

    def _start(self):
        pod, spec = self.pod, self.spec
        if spec["image"] in pod.kubelet.absent_images:
            return self._wait("ImagePullBackOff", f'Back-off pulling image "{spec["image"]}"', 0.5)
        try:
            variables = environment(pod, spec)
        except Missing as error:
            return self._wait("CreateContainerConfigError", str(error), 0.5)
        self._runs += 1
        self.state, self._kill_at = {"running": {"startedAt": timestamp()}}, None
        if pod.runs:
            command = [
                expand(word, variables) for word in spec.get("command", ENTRYPOINT) + spec.get("args", [])
            ]
            self.sandbox = Sandbox(pod, spec, variables)
            self._log = pod.folder / f"{pod.name}.{spec['name']}.{self._runs}.log"
            with open(self._log, "wb") as log:
                self._process = self.sandbox.start(command, log)
            self._probes = [Probe(kind, self) for kind in ("startup", "liveness", "readiness")]

    def _probe(self):
        startup, liveness, readiness = self._probes
        self._has_started = bool(startup.verdict or startup.check())
        self.is_ready = self._has_started and bool(readiness.check())
        if self._kill_at is None and (liveness.check() if self._has_started else startup.verdict) is False:
            self.stop(self.pod.manifest["spec"]["terminationGracePeriodSeconds"])

    def _end(self, code):
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": timestamp()}
        ended |= self.state["running"] | ({"message": self._last_words(code)} if self._process else {})
        self.is_ready = self._has_started = False
        if self.pod.is_ending or self._policy == "Never" or (self._policy == "OnFailure" and not code):
            self.state = {"terminated": ended}
            return
        self._last_state = {"terminated": ended}
        wait_s = min(self.pod.kubelet.backoff_s * 2 ** (self._runs - 2), 300) if self._runs > 1 else 0
        message = f"back-off {wait_s:g}s restarting failed container={self.spec['name']} pod={self.pod.name}"
        self._wait("CrashLoopBackOff", message, wait_s)
        self.step()

    def _last_words(self, code):
        written = self.sandbox.termination_log.read_bytes()[-4096:]
        if code and not written and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            written = b"".join(self._log.read_bytes().splitlines(keepends=True)[-80:])[-2048:]
        return written.decode(errors="replace")

    def _wait(self, reason, message, wait_s):
        self.state = {"waiting": {"reason": reason, "message": message}}
        self._start_at = time.monotonic() + wait_s
        if wait_s:
            self.pod.warn("BackOff" if reason.endswith("BackOff") else "Failed", message)
