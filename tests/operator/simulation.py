"""A cluster in memory, with just enough of an API server and a Deployment controller to follow a rollout."""

import itertools
from datetime import UTC, datetime

import msgspec

from mirach_operator.children.names import COMPONENT, DIGEST, GENERATION, OWN_VECTORS, SET, SHARD
from mirach_operator.index import Images, Index
from mirach_operator.planning.plan import Planner
from mirach_operator.planning.view import View, annotation, is_ending, is_ready, label, name_of, routes_of
from tests.operator.resources import index, merged

IMAGES = Images("cpu-image", "gpu-image")
NOW = datetime(2027, 1, 2, tzinfo=UTC)
_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Simulation:
    """Objects are replaced and never changed, so a view stays as it was. Pods that mention `bad` fail."""

    def __init__(self, name="ads", namespace="team", **fields):
        self.resource = index(name, **fields)
        self.resource["metadata"] |= {"namespace": namespace, "uid": "u", "generation": 1}
        self.children, self.pods, self.readings, self.now = {}, {}, {}, NOW
        self._numbers, self.planner = itertools.count(), Planner()

    @property
    def index(self):
        return Index.of(self.resource, IMAGES)

    def change(self, **fields):
        generation = self.resource["metadata"]["generation"] + 1
        self.resource = merged(self.resource, {"spec": fields, "metadata": {"generation": generation}})

    def view(self):
        return View(self.now, dict(self.children), list(self.pods.values()), dict(self.readings))

    def operate(self, view=None, most=None):
        """One step, cut short after `most` writes of children. Returns whether it had anything to write."""
        old = self.index
        planned = self.planner.plan(old, view or self.view())
        self.resource["status"] = msgspec.json.decode(msgspec.json.encode(planned.status))
        for kind, name, built, found in planned.writes[:most]:
            if self.children.get((kind.name, name)) is not found:
                break  # as the API server refuses a write with an old resourceVersion
            if built is None:
                del self.children[kind.name, name]
            else:
                metadata = built["metadata"] | {"generation": next(self._numbers)}
                self.children[kind.name, name] = built | {
                    "metadata": metadata,
                    "status": (found or {}).get("status", {}),
                }
        return bool(planned.writes) or planned.status != old.status

    def control(self, is_quick=lambda: True):
        """Each Deployment and pod moves on by a step, if it is quick. Returns whether any did."""
        before = dict(self.children), dict(self.pods)
        for name, pod in before[1].items():
            if not is_quick():
                continue
            if is_ending(pod):
                del self.pods[name]
            elif ("Deployment", pod["owner"]) not in self.children:
                self.stop(pod)
            elif self._can_be_ready(pod):
                self.pods[name] = pod | {"status": _READY}
        for (kind, _), child in before[0].items():
            if kind == "Deployment" and is_quick():
                self._roll(child)
        return before != (self.children, self.pods)

    def settle(self):
        for _ in range(100):
            if not (self.operate() | self.control()):
                return self.index.status
        raise AssertionError("it never settles")

    def stop(self, pod):
        metadata = pod["metadata"] | {"deletionTimestamp": self.now.isoformat()}
        self.pods[name_of(pod)] = pod | {"metadata": metadata}

    def of(self, component):
        return [pod for pod in self.pods.values() if label(pod, COMPONENT) == component]

    def is_covered(self, name):
        shards = {label(pod, SHARD) for pod in self.of("node") if label(pod, SET) == name and is_ready(pod)}
        return len(shards) == int(name.partition("-")[0][3:])

    def _can_be_ready(self, pod):
        if label(pod, COMPONENT) == "router":
            return "bad" not in pod["spec"]["containers"][0]["image"] and any(
                map(self.is_covered, routes_of(pod))
            )
        generation = (label(pod, SET) or "").partition("-")[2] or OWN_VECTORS
        has_log = label(pod, COMPONENT) == "indexer" or any(
            is_ready(each) and label(each, GENERATION) == generation for each in self.of("indexer")
        )
        return (
            has_log and "bad" not in pod["spec"]["containers"][0]["image"] and "/bad" not in str(pod["spec"])
        )

    def _roll(self, deployment):
        name, spec = name_of(deployment), deployment["spec"]
        template, wanted = spec["template"], spec["replicas"]

        def own():
            pods = [pod for pod in self.pods.values() if pod["owner"] == name and not is_ending(pod)]
            return pods, [pod for pod in pods if annotation(pod, DIGEST) == annotation(template, DIGEST)]

        pods, new = own()
        spare = [pod for pod in pods if pod not in new] or new[wanted:]
        if len(new) < wanted:
            metadata = template["metadata"] | {"name": f"{name}-{next(self._numbers)}"}
            self.pods[metadata["name"]] = template | {"metadata": metadata, "owner": name}
        elif spare and (sum(map(is_ready, pods)) > wanted or not is_ready(spare[-1])):
            self.stop(spare[-1])
        pods, new = own()
        status = {
            "replicas": len(pods),
            "updatedReplicas": len(new),
            "readyReplicas": sum(map(is_ready, pods)),
        }
        status["observedGeneration"] = deployment["metadata"]["generation"]
        if status != deployment["status"]:
            self.children["Deployment", name] = deployment | {"status": status}
