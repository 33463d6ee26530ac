"""The Secrets and claims that an index's spec names."""

from typing import Literal, NamedTuple

from mirach_protocol.resource.index import IndexSpec
from mirach_protocol.resource.notation import SecretKey

TLS_KEYS = ("tls.crt", "tls.key", "ca.crt")
Use = Literal["kafka", "redis", "tracing", "tls"]


class Reference(NamedTuple):
    use: Use
    name: str
    keys: tuple[str, ...] = ()  # none means all


def secrets(spec: IndexSpec) -> list[Reference]:
    single: list[tuple[Use, SecretKey | None]] = [
        ("kafka", spec.kafka.properties_secret if spec.kafka else None),
        ("redis", spec.redis.url_secret if spec.redis else None),
        ("redis", spec.redis.ca_secret if spec.redis else None),
        ("tracing", spec.tracing.headers_secret if spec.tracing else None),
    ]
    found = [Reference(use, each.name, (each.key,)) for use, each in single if each]
    found += [Reference("kafka", name) for name in (spec.kafka.file_secrets if spec.kafka else ())]
    return found + ([Reference("tls", spec.tls.secret_name, TLS_KEYS)] if spec.tls else [])


def claims(spec: IndexSpec) -> set[str]:
    parts = spec.snapshots, spec.model, spec.model and spec.model.canary
    return {part.claim_name for part in parts if part and part.claim_name}
