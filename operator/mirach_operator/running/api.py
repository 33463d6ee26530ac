"""The Kubernetes client, with plain dictionaries in and out."""

import base64
import logging
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from kubernetes.aio import client

from mirach_operator.children.names import OPERATOR
from mirach_operator.kinds import CHILDREN, EVENT, SECRET, Kind, Manifest
from mirach_operator.planning.conditions import timestamp
from mirach_operator.planning.report import Event
from mirach_operator.planning.view import Problem

_TIMEOUT_S = 60
_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_log = logging.getLogger("mirach.operator")


class Refused(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Secret(NamedTuple):
    uid: str
    values: dict[str, bytes]


def _writing(kind: Kind) -> dict[str, str]:
    """A child holds parts of the spec unchecked. Without a misspelt field, a selector would match all."""
    return {"fieldManager": OPERATOR} | ({"fieldValidation": "Strict"} if kind in CHILDREN else {})


class Api:
    def __init__(self, connection: client.ApiClient) -> None:
        self._connection = connection

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Manifest | None:
        try:
            return await self._call("GET", kind, namespace, name)
        except Refused as error:
            if error.code != 404:
                raise
        return None

    async def listing(self, kind: Kind, namespace: str | None, selector: str) -> Manifest:
        return await self._call("GET", kind, namespace, query={"labelSelector": selector})

    async def create(self, kind: Kind, body: Manifest) -> Manifest:
        namespace = body["metadata"]["namespace"]
        return await self._call("POST", kind, namespace, body=body, query=_writing(kind))

    async def replace(self, kind: Kind, body: Manifest, part: str = "") -> Manifest:
        """Refused with 409 unless the body has the latest resourceVersion."""
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"] + part
        return await self._call("PUT", kind, namespace, name, body, _writing(kind))

    async def replace_status(self, kind: Kind, resource: Manifest, status: msgspec.Struct) -> Manifest:
        return await self.replace(kind, resource | {"status": msgspec.to_builtins(status)}, "/status")

    async def delete(self, kind: Kind, found: Manifest) -> None:
        metadata = found["metadata"]
        seen = {field: metadata[field] for field in ("uid", "resourceVersion")}
        options = {"preconditions": seen, "propagationPolicy": "Background"}
        await self._call("DELETE", kind, metadata["namespace"], metadata["name"], options)

    async def secret(self, namespace: str, name: str, *keys: str) -> Secret | Problem:
        """With only these keys, if any are given."""
        found = await self.get(SECRET, namespace, name)
        if found is None:
            return Problem("MissingSecret", f"Secret {name} does not exist in namespace {namespace}")
        data = found.get("data", {})
        if absent := [key for key in keys if key not in data]:
            return Problem("MissingSecret", f"Secret {name} has no key {absent[0]}")
        return Secret(found["metadata"]["uid"], {key: base64.b64decode(data[key]) for key in keys or data})

    async def announce(self, resource: Manifest, event: Event) -> None:
        metadata, now = resource["metadata"], timestamp(datetime.now(UTC))
        subject = {field: metadata[field] for field in ("namespace", "name", "uid")}
        subject |= {field: resource[field] for field in ("apiVersion", "kind")}
        _log.info(event.message, extra={"resource": "{kind} {namespace}/{name}".format(**subject)})
        body = {
            "metadata": {"namespace": metadata["namespace"], "generateName": f"{metadata['name'][:50]}-"},
            "involvedObject": subject,
            "source": {"component": OPERATOR},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self.create(EVENT, body | event._asdict())
        except Refused as error:
            if "because it is being terminated" not in str(error):  # its namespace
                _log.warning("an event was refused: %s", error)

    async def _call(
        self,
        method: str,
        kind: Kind,
        namespace: str | None,
        name: str | None = None,
        body: Manifest | None = None,
        query: dict[str, str] | None = None,
    ) -> Any:
        steps = ["apis" if kind.group else "api", kind.api_version, namespace and f"namespaces/{namespace}"]
        _, url, headers, *_ = await self._connection.param_serialize(
            method,
            "/" + "/".join(filter(None, [*steps, kind.plural, name])),
            query_params=list((query or {}).items()),
            header_params=dict(_HEADERS),
            auth_settings=["BearerToken"],
        )
        # The body is plain already, and `param_serialize` would copy it value by value.
        response = await self._connection.call_api(method, url, headers, body, _request_timeout=_TIMEOUT_S)
        data = await response.read()
        if response.status < 400:
            return msgspec.json.decode(data)
        is_status = "json" in response.headers.get("Content-Type", "")
        raise Refused(response.status, msgspec.json.decode(data)["message"] if is_status else response.reason)
