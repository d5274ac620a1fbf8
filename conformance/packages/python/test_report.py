"""The example of docs/pytest.md, and the fixture's other calls. Tests with "bug" in their names must fail."""

import asyncio
import os
import socket
from contextlib import suppress

import pytest
import redis
import redis.asyncio
from leasehold import Fault, Leasehold, SandboxError


def test_bug_expired_while_held(leasehold: Leasehold):
    client = redis.from_url(leasehold.url)
    with suppress(redis.exceptions.LockError), client.lock("report", timeout=10):  # takes the lock
        leasehold.advance(15)


async def test_bug_expired_while_held_in_a_task(leasehold):
    # Besides getting a finding, this test raises LockNotOwnedError.
    async with redis.asyncio.from_url(leasehold.url) as client:
        lock = client.lock("report", timeout=10)
        await lock.acquire()  # takes the lock
        leasehold.expire("report")
        await lock.release()


@pytest.mark.leasehold(explore=True)
def test_the_explorer_passes_correct_code():
    with redis.from_url(os.environ["REDIS_URL"]).lock("report", timeout=60, blocking=False):
        pass


async def test_a_waiting_task_gets_its_turn(leasehold):
    async def work():
        async with client.lock("report", timeout=60, sleep=0.01):
            return "done"

    async with redis.asyncio.from_url(leasehold.url) as client:
        async with client.lock("report", timeout=60):
            waiter = asyncio.create_task(work(), name="waiter")
            await leasehold.await_waiters_async("report")
        assert await waiter == "done"
    assert leasehold.history("report")[-1].thread == "waiter"


def test_a_finding_can_be_expected(leasehold):
    leasehold.expect("still-held", "report")
    lock = redis.from_url(leasehold.url).lock("report", timeout=60)
    lock.acquire()
    leasehold.inject(Fault.error("ERR proxy timeout"), command="EVALSHA")
    with pytest.raises(redis.ResponseError, match="proxy timeout"):
        lock.release()
    assert leasehold.findings()[0].events[0].lease == 60


@pytest.mark.leasehold(ignore="leader")
def test_a_key_can_be_ignored(leasehold):
    assert redis.from_url(leasehold.url).lock("leader").acquire()


def test_mistakes_are_explained(leasehold):
    with pytest.raises(SandboxError, match="the kinds are"):
        leasehold.expect("expired")
    with pytest.raises(AssertionError, match="fewer than 1 waited"):
        leasehold.await_waiters("report", timeout=0)


@pytest.mark.leasehold(nodes=3)
def test_one_node_goes_down_and_comes_back(leasehold):
    second = leasehold.node(2)
    client = redis.from_url(second.url)
    client.set("price", 3)
    second.take_down()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((second.host, second.port))
    second.restart()
    assert [redis.from_url(url).dbsize() for url in leasehold.urls] == [0, 1, 0]


@pytest.mark.leasehold(cluster=True)
def test_a_cluster_client_connects(leasehold):
    assert redis.RedisCluster(leasehold.host, leasehold.port).set("price", 3)


@pytest.mark.leasehold(sentinel=True, password="secret")
def test_a_sentinel_client_connects(leasehold):
    sentinel = redis.Sentinel([leasehold.sentinel_address], password=leasehold.password)
    assert sentinel.master_for(leasehold.master_name).set("price", 3)
