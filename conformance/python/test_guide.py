"""The pytest example of docs/testing.md."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis


@pytest.fixture
def client():
    with redis.Redis.from_url(os.environ["REDIS_URL"], protocol=3, decode_responses=True) as client:
        client.execute_command("SANDBOX.RESET")
        yield client


def findings(client):
    return [finding["kind"] for finding in client.execute_command("SANDBOX.FINDINGS")]


def test_slow_work_outlives_its_lease(client):
    with pytest.raises(redis.exceptions.LockNotOwnedError), client.lock("report", timeout=60):
        client.execute_command("SANDBOX.CLOCK", "ADVANCE", 61_000)
    assert findings(client) == ["expired-while-held"]


def test_a_waiter_gets_its_turn(client):
    def work():
        with client.lock("report", timeout=60):
            return "done"

    with ThreadPoolExecutor() as threads, client.lock("report", timeout=60):
        waiter = threads.submit(work)
        assert client.execute_command("SANDBOX.AWAIT", "report", "WAITERS", 1, "TIMEOUT", 30_000)
    assert waiter.result() == "done"
    assert findings(client) == []


def test_a_failed_release_leaves_the_lock_behind(client):
    client.execute_command("SANDBOX.FAULT", "ADD", "ERROR", "ERR proxy timeout", "COMMAND", "EVALSHA")
    with pytest.raises(redis.ResponseError, match="proxy timeout"), client.lock("report", timeout=60):
        pass
    assert findings(client) == ["still-held"]
