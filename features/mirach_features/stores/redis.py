"""A store in Redis. Under the prefix:

events:USER, profile:USER    strings, as blobs.py lays them out
registry:live, :past, :pins  hashes of JSON documents, by feature or model
registry:keepers             a hash: who deployed a feature, if a program is to withdraw it later
registry:changes             a sorted set: each feature, by the revision that last changed it
registry:revision            a stream of one entry, `0-NUMBER`, on which readers block
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mirach_protocol.extras import naming_extras

with naming_extras():
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

from mirach_features.stores.deadline import DeadlineClient
from mirach_features.stores.store import LIVE, Change, Edits, Revision, Store, StoreError
from mirach_protocol.errors import InvalidInput

_CONNECT_TIMEOUT_S, _COMMAND_TIMEOUT_S = 2, 10
_SMALL_BYTES = 16_384


class RedisStore(Store):
    """`url` is `redis://[USER:PASSWORD@]HOST:PORT/DB`, or `rediss://` for TLS.

    With `retention_s`, a history or profile that gets no write for that long is dropped.
    """

    def __init__(self, url: str, prefix: str = "mirach:", retention_s: float | None = None) -> None:
        if retention_s is not None and retention_s < 1:
            raise InvalidInput("retention: expected a second or more")
        try:
            self._client: Any = redis.Redis.from_url(
                url,
                protocol=2,
                retry=Retry(NoBackoff(), 0),
                socket_connect_timeout=_CONNECT_TIMEOUT_S,
                socket_timeout=_COMMAND_TIMEOUT_S,
            )
        except ValueError:  # its message can quote the password
            raise InvalidInput("expected a Redis address such as redis://localhost:6379/0") from None
        settings = self._client.get_connection_kwargs()
        self._place = settings.get("path") or f"{settings.get('host')}:{settings.get('port', 6379)}"
        self._prefix, self._registry = prefix, f"{prefix}registry:"
        self._retention_ms = None if retention_s is None else round(retention_s * 1000)
        self._reads = DeadlineClient(self._client.connection_pool)

    def fetch(self, keys: Sequence[str], timeout_s: float) -> list[bytes | None]:
        try:
            return self._reads.call(("MGET", *[self._prefix + key for key in keys]), timeout_s)
        except TimeoutError:
            raise StoreError(
                f"Redis at {self._place} did not answer within {timeout_s * 1000:g} ms"
            ) from None
        except (OSError, redis.RedisError) as error:
            raise StoreError(f"Redis at {self._place}: {error}") from None

    def update(self, keys: Sequence[str], change: Change) -> None:
        names = [self._prefix + key for key in keys]

        def attempt(pipeline: Any) -> None:
            stored = pipeline.mget(names)
            changed, small = change(stored), {}
            pipeline.multi()
            for name, old, new in zip(names, stored, changed, strict=True):
                if new == old:
                    continue
                if len(new) > _SMALL_BYTES:  # the client sends a view without copying it
                    pipeline.set(name, memoryview(new), px=self._retention_ms)
                elif self._retention_ms:
                    pipeline.set(name, new, px=self._retention_ms)
                else:
                    small[name] = new
            if small:  # the client's work on a command for each would outweigh the merges
                pipeline.mset(small)

        with self._errors():
            self._client.transaction(attempt, *names)

    def shelf(self, name: str, keys: Sequence[str] | None = None) -> dict[str, bytes]:
        with self._errors():
            if keys is None:
                held = self._client.hscan_iter(self._registry + name, count=2000)
                return {key.decode(errors="replace"): document for key, document in held}
            documents = self._client.hmget(self._registry + name, keys) if keys else []
        return {key: found for key, found in zip(keys, documents, strict=True) if found is not None}

    def revision(self) -> Revision:
        with self._errors():
            return self._head(self._client)[0]

    def commit(self, expected: Revision, edits: Edits) -> bool:
        stream, number, token = f"{self._registry}revision", expected.number + 1, uuid.uuid4().hex

        def attempt(pipeline: Any) -> bool:
            revision, writer = self._head(pipeline)
            if revision != expected:
                return writer == token  # the last attempt took effect, and its reply was lost
            pipeline.multi()
            for name, documents in edits.items():
                if written := {key: value for key, value in documents.items() if value is not None}:
                    pipeline.hset(self._registry + name, mapping=written)
                if removed := documents.keys() - written.keys():
                    pipeline.hdel(self._registry + name, *removed)
            if edits.get(LIVE):
                pipeline.zadd(f"{self._registry}changes", dict.fromkeys(edits[LIVE], number))
            head = {"epoch": expected.epoch or token, "writer": token}
            pipeline.xadd(stream, head, f"0-{number}", maxlen=1, approximate=False)
            return True

        with self._errors():
            return self._client.transaction(attempt, stream, value_from_callable=True)

    def changed_since(self, revision: Revision) -> list[str]:
        with self._errors():
            keys = self._client.zrangebyscore(f"{self._registry}changes", revision.number + 1, "+inf")
        return [key.decode(errors="replace") for key in keys]

    def wait(self, revision: Revision, timeout_s: float) -> None:
        with self._errors():
            self._client.xread(
                {f"{self._registry}revision": f"0-{revision.number}"}, block=int(timeout_s * 1000)
            )

    def close(self) -> None:
        self._reads.close()
        self._client.close()

    def _head(self, client: Any) -> tuple[Revision, str]:
        for entry, fields in client.xrevrange(f"{self._registry}revision", count=1):
            revision = Revision(fields[b"epoch"].decode(), int(entry.partition(b"-")[2]))
            return revision, fields[b"writer"].decode()
        return Revision(), ""

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            # A failed pipeline quotes its command, which holds a user's data.
            cause = str(error).rpartition("of pipeline caused error: ")[2]
            raise StoreError(f"Redis at {self._place}: {cause}") from None
