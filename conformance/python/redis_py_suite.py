"""Runs redis-py's own lock, scripting and pub/sub tests against REDIS_URL.

usage: redis_py_suite.py SOURCE_DIRECTORY PROTOCOL
"""

import os
import sys
from typing import Any
from urllib.parse import urlsplit

import pytest

URL = os.environ["REDIS_URL"]
FILES = [
    f"{folder}/test_{topic}.py"
    for folder in ("tests", "tests/test_asyncio")
    for topic in ("lock", "scripting", "pubsub")
]


def refuse_other_servers(event: str, arguments: tuple[Any, ...]) -> None:
    """The suite flushes what it connects to, and parts of it default to a developer's own Redis."""
    ours = urlsplit(URL)
    if event == "socket.connect" and arguments[1] != (ours.hostname, ours.port):
        pytest.exit(f"a test tried to connect to {arguments[1]}, which is not the server under test", 1)


def main(source: str, protocol: str) -> int:
    sys.addaudithook(refuse_other_servers)
    os.chdir(source)
    return pytest.main(
        [
            *FILES,
            *("--redis-url", URL, "--redis-mod-url", URL, "--protocol", protocol),
            # What is left out needs a cluster, a module, or a fixed port.
            *("-m", "not onlycluster and not redismod"),
            *("-k", "not RedisDown and not TestCluster and not after_ssubscribe"),
            # Many of the tests give a message a fraction of a second, which a busy machine can miss.
            *("--reruns", "4", "--reruns-delay", "1"),
            *("--maxfail", "5", "-q", "-p", "no:cacheprovider"),
        ]
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
