"""What RedisInsight and Another Redis Desktop Manager send to connect and to browse keys.

The commands are sent by redis-py. The programs themselves are not run.
"""

import pytest
import redis


@pytest.fixture(autouse=True)
def _keys(server):
    server.flushall()
    server.set("string", "hello", ex=600)
    server.hset("hash", mapping={"a": 1, "b": 2})
    server.rpush("list", "a", "b")
    server.sadd("set", "a", "b")
    server.zadd("zset", {"a": 1, "b": 2.5})


def test_the_overview_has_what_it_shows(server):
    info = server.info()
    assert (info["redis_mode"], info["role"], info["cluster_enabled"]) == ("standalone", "master", 0)
    assert {"redis_version", "os", "process_id", "uptime_in_seconds", "total_commands_processed"} <= set(info)
    assert info["used_memory"] > 0
    assert info["connected_clients"] > 0
    keyspace = server.info("keyspace")["db0"]
    assert (keyspace["keys"], keyspace["expires"], server.dbsize()) == (5, 1, 5)
    assert server.config_get("databases") == {"databases": "16"}


@pytest.mark.parametrize(
    ("probe", "refusal"),
    [(["CLUSTER", "INFO"], "cluster support disabled"), (["SENTINEL", "MASTERS"], "unknown command")],
)
def test_probes_for_other_topologies_are_refused(server, probe, refusal):
    with pytest.raises(redis.ResponseError, match=refusal):
        server.execute_command(*probe)


def test_modules_commands_and_clients_are_described(server):
    assert isinstance(server.module_list(), list)
    assert server.execute_command("COMMAND", "INFO", "get")["get"]["arity"] == 2
    server.client_setname("browser")
    assert "browser" in [client["name"] for client in server.client_list()]


def test_the_key_list_has_types_sizes_and_lifetimes(server):
    keys = set(server.scan_iter(match="*", count=2))
    assert keys == {"string", "hash", "list", "set", "zset"}
    for key in keys:
        assert server.type(key) == key
        assert list(server.scan_iter(_type=key)) == [key]
        assert server.memory_usage(key, samples=0) > 0
        assert (server.ttl(key) > 0) == (server.pttl(key) > 0) == (key == "string")


def test_every_type_can_be_opened(server):
    assert (server.strlen("string"), server.getrange("string", 0, 3)) == (5, "hell")
    assert (server.hlen("hash"), dict(server.hscan_iter("hash"))) == (2, {"a": "1", "b": "2"})
    assert (server.llen("list"), server.lrange("list", 0, 199)) == (2, ["a", "b"])
    assert (server.scard("set"), set(server.sscan_iter("set"))) == (2, {"a", "b"})
    assert (server.zcard("zset"), dict(server.zscan_iter("zset"))) == (2, {"a": 1, "b": 2.5})


def test_a_key_can_be_renamed_given_a_lifetime_and_deleted(server):
    assert not server.renamenx("hash", "list")
    assert server.rename("hash", "renamed")
    assert server.expire("renamed", 600)
    assert server.persist("renamed")
    assert server.delete("renamed") == 1
    assert not server.exists("hash", "renamed")
