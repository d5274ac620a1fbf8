"""Four threads take redis-py's lock ten times each through one pool, in RESP2 and then in RESP3.

usage: contend.py URL
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import redis


def work(client: redis.Redis) -> None:
    with client.lock("job", timeout=30, sleep=0.002) as lock:
        lock.extend(5)
        lock.reacquire()


if __name__ == "__main__":
    for protocol in (2, 3):
        with redis.Redis.from_url(sys.argv[1], protocol=protocol) as shared, ThreadPoolExecutor(4) as threads:
            list(threads.map(work, [shared] * 40))
