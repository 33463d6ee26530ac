"""What a pod refers to: Secrets, ConfigMaps, its own fields, and other variables."""

import base64
import math
import re


class Missing(Exception):
    """In the kubelet's words."""


def environment(pod, container):
    variables = {}
    for source in container.get("envFrom", []):
        kind = "secret" if "secretRef" in source else "configMap"
        found = read_data(pod, kind, source[f"{kind}Ref"])
        variables |= {source.get("prefix", "") + key: value.decode() for key, value in found.items()}
    for entry in container.get("env", []):
        if "valueFrom" not in entry:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
        elif (value := read_value(pod, entry["valueFrom"], container)) is not None:
            variables[entry["name"]] = value
    return variables


def expand(text, variables):
    """`$(NAME)` is replaced if it is known, and `$$` is a dollar."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text)


def read_data(pod, kind, reference):
    """Of a `secret` or a `configMap`, as bytes."""
    name = reference.get("name") or reference["secretName"]
    found = pod.kubelet.api.get(f"{kind.lower()}s", name, pod.namespace)
    if found is None and not reference.get("optional"):
        raise Missing(f'{kind.lower()} "{name}" not found')
    data, binary = (found or {}).get("data", {}), (found or {}).get("binaryData", {})
    decode = base64.b64decode if kind == "secret" else str.encode
    return {k: decode(v) for k, v in data.items()} | {k: base64.b64decode(v) for k, v in binary.items()}


def read_value(pod, source, container=None):
    if "fieldRef" in source:
        return _field(pod, source["fieldRef"]["fieldPath"])
    if "resourceFieldRef" in source:
        return _resource(pod, source["resourceFieldRef"], container)
    kind, title = ("secret", "Secret") if "secretKeyRef" in source else ("configMap", "ConfigMap")
    reference = source[f"{kind}KeyRef"]
    value = read_data(pod, kind, reference).get(key := reference["key"])
    if value is None and not reference.get("optional"):
        raise Missing(f"couldn't find key {key} in {title} {pod.namespace}/{reference['name']}")
    return None if value is None else value.decode()


def _field(pod, path):
    if match := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
        return pod.manifest["metadata"].get(match[1], {}).get(match[2], "")
    part, name = path.split(".")
    return (pod.manifest | {"status": pod.addresses})[part][name]


def _resource(pod, reference, container):
    from kubernetes.utils import parse_quantity  # takes a second to import

    named = {other["name"]: other for other in pod.manifest["spec"]["containers"]}
    bound, name = reference["resource"].split(".")
    amount = named.get(reference.get("containerName"), container)["resources"].get(bound, {}).get(name)
    if amount is None and bound == "limits":
        amount = pod.kubelet.api.get("nodes", pod.manifest["spec"]["nodeName"])["status"]["allocatable"][name]
    return str(math.ceil(parse_quantity(amount or 0) / (parse_quantity(reference.get("divisor", 0)) or 1)))
