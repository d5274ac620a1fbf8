"""One contract, run on each Python lock library.

A lease is either LONG, which no test outlives, or SHORT, which a test waits out, so a busy machine
changes no outcome.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pottery
import pytest
import redis
import redis.asyncio
import redis_lock

SHORT, PATIENCE, LONG = 1, 45, 600


class Contract:
    """A subclass says how its library makes and extends a lock. Each lock has connections of its own."""

    @pytest.fixture(autouse=True)
    def _setting(self, name, urls, server):
        self.name, self.urls, self.server = name, urls, server

    def wait(self, lock, seconds):
        return lock.acquire(timeout=seconds)

    def milliseconds_left(self):
        (key,) = self.server.keys(f"*{self.name}")
        return self.server.pttl(key)

    def test_a_held_lock_keeps_others_out_until_it_is_released(self):
        mine, theirs = self.lock(LONG), self.lock(LONG)
        assert mine.acquire(blocking=False)
        assert not theirs.acquire(blocking=False)
        mine.release()
        assert self.wait(theirs, PATIENCE)

    def test_a_release_lets_the_waiter_in(self):
        mine, theirs = self.lock(LONG), self.lock(LONG)
        assert mine.acquire()
        with ThreadPoolExecutor() as pool:
            waiter = pool.submit(self.wait, theirs, PATIENCE)
            assert not self.wait(self.lock(LONG), SHORT)
            assert not waiter.done()
            mine.release()
            assert waiter.result()

    def test_extending_raises_the_time_to_live(self):
        lock = self.lock(PATIENCE)
        assert lock.acquire()
        self.extend(lock, LONG)
        deadline = time.monotonic() + PATIENCE
        while self.milliseconds_left() <= PATIENCE * 1000:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def test_an_expired_lock_goes_to_another_and_cannot_be_released(self):
        mine, theirs = self.lock(SHORT), self.lock(LONG)
        start = time.monotonic()
        assert mine.acquire()
        while not theirs.acquire(blocking=False):
            assert time.monotonic() - start < PATIENCE
            time.sleep(0.05)
        assert time.monotonic() - start > SHORT - 0.02

        with pytest.raises(self.not_held):
            mine.release()
        assert not self.lock(LONG).acquire(blocking=False)

    def test_contenders_lose_no_update(self):
        def add_five(_):
            lock = self.lock(LONG)
            for _ in range(5):
                assert self.wait(lock, PATIENCE)
                total = int(self.server.hget("totals", self.name) or 0)
                time.sleep(0.002)
                self.server.hset("totals", self.name, total + 1)
                lock.release()

        with ThreadPoolExecutor() as pool:
            list(pool.map(add_five, range(3)))
        assert self.server.hget("totals", self.name) == "15"


class TestRedisPy(Contract):
    not_held = redis.exceptions.LockNotOwnedError

    def lock(self, lease):
        return redis.Redis.from_url(self.urls[0]).lock(self.name, timeout=lease)

    def wait(self, lock, seconds):
        return lock.acquire(blocking_timeout=seconds)

    def extend(self, lock, seconds):
        lock.extend(seconds)

    async def test_the_asyncio_lock_shares_the_key(self):
        async with redis.asyncio.Redis.from_url(self.urls[0]) as client:
            async with client.lock(self.name, timeout=PATIENCE) as lock:
                assert not self.lock(LONG).acquire(blocking=False)
                await lock.extend(LONG)
                assert self.milliseconds_left() > LONG * 1000
            assert self.lock(LONG).acquire(blocking=False)


class TestPythonRedisLock(Contract):
    not_held = redis_lock.NotAcquired

    def lock(self, lease):
        return redis_lock.Lock(redis.Redis.from_url(self.urls[0]), self.name, expire=lease)

    def extend(self, lock, seconds):
        lock.extend(seconds)

    def milliseconds_left(self):
        return self.server.pttl(f"lock:{self.name}")

    def test_resetting_all_locks_frees_this_one(self):
        assert self.lock(LONG).acquire()
        redis_lock.reset_all(self.server)
        assert self.lock(LONG).acquire(blocking=False)


class TestPottery(Contract):
    """Redlock over three servers."""

    not_held = pottery.ReleaseUnlockedLock

    def masters(self, client=redis.Redis):
        return {client.from_url(url) for url in self.urls}

    def lock(self, lease):
        return pottery.Redlock(key=self.name, masters=self.masters(), auto_release_time=lease)

    def extend(self, lock, seconds):
        lock.auto_release_time = seconds
        lock.extend()

    async def test_the_asyncio_lock_shares_the_key(self):
        masters = self.masters(redis.asyncio.Redis)
        async with pottery.AIORedlock(key=self.name, masters=masters, auto_release_time=LONG):
            assert not self.lock(LONG).acquire(blocking=False)
        assert self.wait(self.lock(LONG), PATIENCE)
        await asyncio.gather(*(master.aclose() for master in masters))

    def test_ids_rise_across_generators(self):
        first, second = (pottery.NextID(key=self.name, masters=self.masters()) for _ in range(2))
        assert next(first) < next(second) < next(first)
