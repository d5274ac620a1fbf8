"""For the benchmarks: prints the milliseconds that a test server takes to start and run one test, and then
the mean milliseconds of a further test. A test takes a lock and releases it. leasehold is reset before each
test and checked for findings after it, as its pytest plugin does. The other servers get FLUSHALL."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest
import redis

TESTS = 200
EMPTY_SET_UP = 0


def take_a_lock(client: redis.Redis) -> None:
    with client.lock("invoice:42", timeout=30):
        pass


def flushing(client: redis.Redis) -> Callable[[], None]:
    def test() -> None:
        client.flushall()
        take_a_lock(client)

    return test


@contextmanager
def with_leasehold() -> Iterator[Callable[[], None]]:
    from leasehold._callers import report_callers
    from leasehold._control import Control

    control = Control([])
    client = redis.Redis.from_url(control.ready["nodes"][0]["url"])

    def test() -> None:
        control.call("TEST.BEGIN", EMPTY_SET_UP)
        with pytest.MonkeyPatch.context() as patches:
            report_callers(control, patches)
            take_a_lock(client)
        assert control.call("TEST.END", "build", "test")["failure"] is None

    yield test


@contextmanager
def with_fakeredis() -> Iterator[Callable[[], None]]:
    import fakeredis

    yield flushing(fakeredis.FakeRedis())


@contextmanager
def with_redis() -> Iterator[Callable[[], None]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [os.environ["REDIS_SERVER"], "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"Ready to accept" in line for line in server.stdout or ())
            yield flushing(redis.Redis("127.0.0.1", port))
        finally:
            server.kill()


def main() -> None:
    start = time.perf_counter()
    with {"leasehold": with_leasehold, "fakeredis": with_fakeredis, "Redis": with_redis}[
        sys.argv[1]
    ]() as test:
        test()
        first_test_end = time.perf_counter()
        for _ in range(TESTS):
            test()
        print((first_test_end - start) * 1000, (time.perf_counter() - first_test_end) * 1000 / TESTS)


if __name__ == "__main__":
    main()
