"""redis-py's lock, commanded over standard input by the tests in conformance/live.

usage: peer.py URL NAME

Each line is `acquire WAIT_MS LEASE_MS` or `release`, and is answered by `true` or `false`.
"""

import sys

import redis


def main(url: str, name: str) -> None:
    lock = redis.Redis.from_url(url).lock(name)
    for line in sys.stdin:
        match line.split():
            case ["acquire", wait_ms, lease_ms]:
                lock.timeout = int(lease_ms) / 1000
                done = lock.acquire(blocking_timeout=int(wait_ms) / 1000)
            case ["release"]:
                try:
                    lock.release()
                    done = True
                except redis.exceptions.LockNotOwnedError:
                    done = False
            case _:
                sys.exit(f"the peer does not know {line!r}")
        print(str(done).lower(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
