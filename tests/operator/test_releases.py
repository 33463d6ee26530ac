"""Releases to a real Redis."""

import pytest
import redis
import trustme

from mirach_features import Registry, feature, request
from mirach_features.stores.redis import RedisStore
from mirach_features.stores.store import StoreError
from mirach_operator.definitions.exports import feature_resource
from mirach_operator.planning.features import abandoned
from mirach_operator.running.redis_urls import database, from_afar
from mirach_operator.running.releases import keepers, release, withdraw
from tests.operator.resources import merged
from tests.services.process import HOST, free_ports, required
from tests.services.redis import Redis


def resource(namespace, factor=2, created="2027"):
    made = feature_resource(feature("age", request.number("age") * factor).compile(), "ads")
    return merged(
        made, {"metadata": {"namespace": namespace, "creationTimestamp": created, "uid": f"u{factor}"}}
    )


def reason(url, own, *rivals):
    ((problem, *_),) = release(url, "home", [own], list(rivals))
    return problem.reason if problem else "Released"


def test_another_namespace_can_neither_write_to_a_redis_nor_block_it_until_it_is_let_in(redis_url):
    ours, theirs = resource("ads"), resource("other", 3, created="2026")
    assert reason(redis_url, ours, theirs) == "Released"
    ((problem, version, _),) = release(redis_url, "home", [theirs], [ours])
    assert (problem.reason, version) == ("RedisTaken", None)
    with RedisStore(redis_url) as store, redis.Redis.from_url(redis_url) as client:
        assert [config.version for config in Registry(store).live()[0]] == [ours["spec"]["config"]["version"]]
        client.execute_command(*problem.detail.split()[-3:])
    assert (reason(redis_url, theirs, ours), reason(redis_url, ours, theirs)) == ("Released", "NameTaken")


def test_a_deletion_withdraws_only_what_this_namespace_released_and_nobody_else_wants(redis_url):
    def delete(*remaining, home="home"):
        return withdraw(redis_url, "ads", abandoned(keepers(redis_url), home, remaining), list(remaining))

    with RedisStore(redis_url) as store:
        registry, first = Registry(store), resource("ads")
        registry.deploy([feature("by_hand", request.number("age"))])
        store.write([{"user": "u", "time": 1}])
        history = store.fetch(["events:u"], 60)
        assert reason(redis_url, first) == "Released"
        assert delete(first) == delete(resource("ads", 3)) == delete(home="another cluster's") == {}
        registry.pin("ranker", ["age"])
        assert delete() == {"age": ["ranker"]}
        registry.unpin("ranker")
        assert delete(resource("not-admitted", 3)) == {"age": []}
        assert [config.name for config in registry.live()[0]] == ["by_hand"] and keepers(redis_url) == {}
        assert registry.past("age") == [first["spec"]["config"]["version"]]
        assert store.fetch(["events:u"], 60) == history


def test_an_invalid_resource_does_not_take_over_a_feature_that_was_deployed_by_hand(redis_url):
    with RedisStore(redis_url) as store:
        Registry(store).deploy([feature("age", request.number("age"))])
    invalid = merged(resource("ads"), {"spec": {"config": {"version": "0"}}})
    assert (reason(redis_url, invalid), keepers(redis_url)) == ("InvalidConfig", {})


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
