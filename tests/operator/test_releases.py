"""Releases to a real Redis."""

import pytest
import redis
import trustme

from mirach_features import Registry, feature, request
from mirach_features.stores.redis import RedisStore
from mirach_features.stores.store import StoreError
from mirach_operator.definitions.exports import feature_resource
from mirach_operator.running.redis_urls import database, from_afar
from mirach_operator.running.releases import release
from tests.operator.resources import merged
from tests.services.process import HOST, free_ports, required
from tests.services.redis import Redis


def resource(namespace, factor=2, created="2027"):
    made = feature_resource(feature("age", request.number("age") * factor).compile(), "ads")
    return merged(made, {"metadata": {"namespace": namespace, "creationTimestamp": created}})


def reason(url, own, *rivals):
    ((problem, *_),) = release(url, [own], list(rivals))
    return problem.reason if problem else "Released"


def test_another_namespace_can_neither_write_to_a_redis_nor_block_it_until_it_is_let_in(redis_url):
    ours, theirs = resource("ads"), resource("other", 3, created="2026")
    assert reason(redis_url, ours, theirs) == "Released"
    ((problem, version, _),) = release(redis_url, [theirs], [ours])
    assert (problem.reason, version) == ("RedisTaken", None)
    with RedisStore(redis_url) as store, redis.Redis.from_url(redis_url) as client:
        assert [config.version for config in Registry(store).live()[0]] == [ours["spec"]["config"]["version"]]
        client.execute_command(*problem.detail.split()[-3:])
    assert (reason(redis_url, theirs, ours), reason(redis_url, ours, theirs)) == ("Released", "NameTaken")


def test_spellings_of_one_database_are_one():
    urls = "redis://cache/2", "redis://u:p@cache.team.svc.cluster.local:6379?db=2", "redis://cache.team/2"
    assert len({database(from_afar(url, "team")) for url in urls}) == 1


def test_the_operator_and_routers_trust_a_private_authority(tmp_path, monkeypatch):
    authority, (port,) = trustme.CA(), free_ports(1)
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.crt")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own.pem")
    with required():
        server = Redis(
            "--tls-port", port, "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"
        )
    url = f"rediss://{HOST}:{port}"
    with server, RedisStore(url) as store:
        texts = {"Released": trusted.read_text(), "RedisUnreachable": trustme.CA().cert_pem.bytes().decode()}
        for expected, text in (texts | {"InvalidRedis": "é"}).items():
            assert reason(from_afar(url, "ads", text), resource("ads")) == expected
        assert "rediss://" in from_afar(server.url, "ads", trusted.read_text()).headline
        with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
            store.fetch(["a"], 10)
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
        assert store.fetch(["a"], 10) == [None]
