"""What is wrong with an index, in plain words, with the likeliest cause first."""

import re
from collections.abc import Iterator

from mirach_operator.children.names import COMPONENT, GENERATION, MAX_STALENESS, OWN_VECTORS, SET, SHARD
from mirach_operator.children.workloads import GPU_VENDOR
from mirach_operator.kinds import DEPLOYMENT, Manifest
from mirach_operator.planning.view import (
    Problem,
    Reading,
    View,
    annotation,
    condition,
    is_ending,
    is_ready,
    label,
    mounted,
    name_of,
)

_UNPULLED = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_OWN_ERROR = "Error: "  # begins the last line of a command that explains its end
_LEAST_LAG_S = 10  # that is worth a warning
_ADVICE = {  # a command's, as whoever writes a resource can follow it
    "--accept-partial": "kafka.acceptPartial",
    "a --generation of its own": "a folder of its own, and this one was overwritten",
}
_BY_PRECEDENCE = (
    *("NameTaken", "Refused", "MissingSecret", "MissingVolume", "VolumeNotShared", "ImageUnavailable"),
    *("NoFreeGpu", "Unschedulable", "OtherLog", "UnfitAds", "BadModel", "KafkaUnreachable", "OutOfMemory"),
    *("Crashing", "Stale", "NotReadyInTime"),
)


def worst_problem(view: View) -> Problem | None:
    found = [*view.refusals, *view.missing_secrets.values(), *_of_claims(view)]
    is_making_room = any(map(is_ending, view.pods))
    for (kind, _), child in sorted(view.children.items()):
        if kind == DEPLOYMENT.name:
            found += _of_deployment(child, view)
    for pod in view.pods:
        if not is_ending(pod):
            found += _of_reading(pod, view)
            if not is_ready(pod):
                found += [*_of_containers(pod), *(() if is_making_room else _of_scheduling(pod))]
    return min(
        found, key=lambda problem: (_BY_PRECEDENCE.index(problem.reason), problem.headline), default=None
    )


def _subject(manifest: Manifest) -> str:
    component = label(manifest, COMPONENT)
    if component == "node":
        return f"a node of shard {label(manifest, SHARD)} in set {label(manifest, SET)}"
    return "an indexer" if component == "indexer" else "a router"


def _of_deployment(deployment: Manifest, view: View) -> Iterator[Problem]:
    if (failure := condition(deployment, "ReplicaFailure")).get("status") == "True":
        yield Problem("Refused", f"Kubernetes refuses to create {_subject(deployment)}", failure["message"])
    if condition(deployment, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        wanted = deployment["spec"]["selector"]["matchLabels"].items()
        own = (name_of(pod) for pod in view.pods if wanted <= pod["metadata"]["labels"].items())
        said = (view.readings[name].problem for name in own if name in view.readings)
        detail = next(filter(None, said), f"see `kubectl logs deployment/{name_of(deployment)}`")
        yield Problem("NotReadyInTime", f"After ten minutes, {_subject(deployment)} is not ready", detail)


def _of_claims(view: View) -> Iterator[Problem]:
    """The kubelet tells only in an event that a volume is attached elsewhere."""
    for claim in view.unshared_claims:
        users = [pod for pod in view.pods if claim in mounted(pod, "persistentVolumeClaim", "claimName")]
        hosts = {pod["spec"].get("nodeName") for pod in users if _phase(pod) == "Running"}
        if hosts and {pod["spec"].get("nodeName") for pod in users if _phase(pod) == "Pending"} - {
            None,
            *hosts,
        }:
            detail = "make it ReadWriteMany, or ReadOnlyMany for a model"
            yield Problem("VolumeNotShared", f"Claim {claim} cannot be mounted on a second host", detail)


def _phase(pod: Manifest) -> str:
    return pod.get("status", {}).get("phase", "Pending")


def _of_scheduling(pod: Manifest) -> Iterator[Problem]:
    if (scheduled := condition(pod, "PodScheduled")).get("reason") == "Unschedulable":
        detail = scheduled.get("message", "").partition(" preemption: ")[0]
        if "persistentvolumeclaim" in detail.lower():
            yield Problem("MissingVolume", f"A volume for {_subject(pod)} is missing", detail)
        elif f"Insufficient {GPU_VENDOR}" in detail:
            yield Problem("NoFreeGpu", f"No GPU is free for {_subject(pod)}", detail)
        else:
            yield Problem("Unschedulable", f"No host has room for {_subject(pod)}", detail)


def _of_containers(pod: Manifest) -> Iterator[Problem]:
    subject = _subject(pod)
    for container in pod.get("status", {}).get("containerStatuses", ()):
        state = container.get("state", {})
        waiting = state.get("waiting", {})
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        if waiting.get("reason") in _UNPULLED:
            yield Problem(
                "ImageUnavailable", f"An image for {subject} cannot be pulled", waiting.get("message", "")
            )
        elif waiting.get("reason") in ("CreateContainerConfigError", "CreateContainerError"):
            yield Problem("Refused", f"The host cannot start {subject}", waiting.get("message", ""))
        elif ended and ended.get("reason") == "OOMKilled":
            yield Problem("OutOfMemory", f"The memory of {subject} ran out", "give it more, or add shards")
        elif ended:
            # Any other output could hold anything, and more people may read a status than logs.
            last = ended.get("message", "").strip().rpartition("\n")[2]
            detail = last.removeprefix(_OWN_ERROR) if last.startswith(_OWN_ERROR) else ""
            for words, in_cluster in _ADVICE.items():
                detail = detail.replace(words, in_cluster)
            unexplained = f"status {ended.get('exitCode')}; see `kubectl logs --previous {name_of(pod)}`"
            yield _explained(detail, pod) or Problem(
                "Crashing", f"The process of {subject} ended", detail or unexplained
            )


def _of_reading(pod: Manifest, view: View) -> Iterator[Problem]:
    if (reading := view.readings.get(name_of(pod))) is None:
        return
    if label(pod, COMPONENT) == "node":
        yield from filter(None, [_explained(reading.problem or "", pod) or _lag(pod, reading, view)])
    for route in reading.routes:
        has_bundle = "-" in route.name
        if has_bundle and route.problem and not route.model:
            yield Problem("BadModel", f"Routers cannot use the model of set {route.name}", route.problem)


def _lag(node: Manifest, reading: Reading, view: View) -> Problem | None:
    """A node itself says nothing until it refuses searches, which is too late for a warning."""
    limit_s = int(annotation(node, MAX_STALENESS) or 0)
    if label(node, SET) in view.sets_in_use and (reading.staleness_s or 0) > max(limit_s / 2, _LEAST_LAG_S):
        detail = f"it refuses searches from {limit_s} s behind; look at Kafka and the indexers"
        return Problem("Stale", f"Changes are late at {_subject(node)}", detail)
    return None


def _explained(text: str, pod: Manifest) -> Problem | None:
    if re.search(r"Kafka at \S+ (is unreachable|refuses the connection)", text):
        return Problem("KafkaUnreachable", "Changes to ads cannot be read", text)
    if text.startswith("stale by"):
        return Problem("Stale", f"Changes do not reach {_subject(pod)}", text)
    if "cannot encode" in text:
        return Problem("UnfitAds", "Stored ads lack the features or embedding that a new set needs", text)
    if re.search(r"index log (holds vectors of dim|has another type)|one partition for campaigns", text):
        advice = "delete this index, and apply it with that spec or with another kafka.topicPrefix"
        return Problem("OtherLog", "Kafka has a log of this name from an earlier index", f"{text}; {advice}")
    generation = label(pod, GENERATION)
    if generation not in (None, OWN_VECTORS) and ("model" in text or "bundle" in text):
        return Problem("BadModel", f"Indexers cannot use the model of generation {generation}", text)
    return None
