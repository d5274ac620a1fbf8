"""The real redis-cli, in the modes that people use to look at locks."""

import json
import os
import subprocess

import pytest


@pytest.fixture
def cli_command(urls, server):
    server.flushall()
    return [os.environ["REDIS_CLI"], "-u", urls[0]]


@pytest.fixture
def cli(cli_command):
    def run(*arguments, typed=""):
        done = subprocess.run([*cli_command, *arguments], input=typed, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_commands_are_read_from_standard_input(cli):
    typed = 'SET job "a b" NX PX 600000\nSET job other NX\nGET job\nMULTI\nDEL job\nEXEC\n'
    assert cli("--no-raw", typed=typed) == 'OK\n(nil)\n"a b"\nOK\nQUEUED\n1) (integer) 1\n'


def test_a_hash_prints_as_a_map_in_resp3(cli):
    cli("HSET", "job", "owner", "1")
    assert cli("-3", "--no-raw", "HGETALL", "job") == '1# "owner" => "1"\n'
    assert json.loads(cli("--json", "HGETALL", "job")) == {"owner": "1"}


def test_the_database_option_selects(cli):
    cli("-n", "3", "SET", "job", "x")
    assert (cli("-n", "3", "DBSIZE"), cli("DBSIZE")) == ("1\n", "0\n")


def test_scan_lists_matching_keys(cli, server):
    locks = {f"lock:{number}" for number in range(300)}
    server.mset(dict.fromkeys([*locks, "other"], "x"))
    assert set(cli("--scan", "--pattern", "lock:*").split()) == locks


@pytest.mark.parametrize("mode", ["--bigkeys", "--memkeys"])
def test_the_biggest_key_is_found(cli, server, mode):
    server.hset("small", "owner", 1)
    server.hset("large", mapping=dict.fromkeys(range(50), "x"))
    assert 'hash found "large"' in cli(mode)


def test_pipe_mode_loads_in_bulk(cli, server):
    assert "errors: 0, replies: 1000" in cli("--pipe", typed="INCR total\r\n" * 1000)
    assert server.get("total") == "1000"


def test_a_script_file_is_evaluated(cli, tmp_path):
    script = tmp_path / "add.lua"
    script.write_text("return redis.call('INCRBY', KEYS[1], ARGV[1])")
    assert cli("--eval", script, "total", ",", "42") == "42\n"


@pytest.mark.parametrize(
    ("watch", "seen"),
    [
        (["SUBSCRIBE", "news"], '"message","news","hello"\n'),
        (["MONITOR"], '"PUBLISH" "news" "hello"\n'),
    ],
)
def test_traffic_can_be_watched(cli_command, server, watch, seen):
    output = "--csv" if watch[0] == "SUBSCRIBE" else "--raw"
    server.ping()
    with subprocess.Popen([*cli_command, output, *watch], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            watcher.stdout.readline()  # The confirmation that watching has begun.
            server.publish("news", "hello")
            assert watcher.stdout.readline().endswith(seen)
        finally:
            watcher.kill()
