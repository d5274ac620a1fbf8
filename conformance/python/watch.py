"""Runs a library's suite in a sandbox, and checks what leasehold makes of its traffic.

usage: leasehold sandbox -- python watch.py MISTAKES COMMAND...

While the suite runs and at its end, INFO, LOCK.LIST, `leasehold locks` and the history must agree on which
locks are held. Afterwards the findings must be just the mistakes that the suite makes on purpose. MISTAKES
lists their kinds in alphabetical order, each with the number of locks that it affects, as in
"expired-while-held=2 foreign-release=1". The suites do not clean up, so `still-held` is left out.
"""

import collections
import json
import os
import subprocess
import sys

import redis

URLS = os.environ["REDIS_URLS"].split(",")
NODES = [
    redis.Redis.from_url(url, protocol=3, decode_responses=True, encoding_errors="replace") for url in URLS
]

BEGINNINGS = {"acquired", "restored"}
ENDINGS = {"released", "expired", "removed", "overwritten", "lost"}

# This many comparisons while the suite runs are enough, and more would only slow it down.
SAMPLES = 5


def compare() -> int:
    """Compares the four views of the first node, and returns how many locks they show.

    It compares nothing, and returns 0, if the locks changed while it looked.
    """
    node = NODES[0]
    history = node.execute_command("SANDBOX.HISTORY")
    counted = node.info("locks")["locks_held"]
    _, listed = node.execute_command("LOCK.LIST", 0, "COUNT", 1_000_000)
    command = [os.environ["LEASEHOLD_SERVER"], "locks", "--url", URLS[0], "--json"]
    printed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    if changes(history) != changes(node.execute_command("SANDBOX.HISTORY")):
        return 0

    holders: collections.Counter[str] = collections.Counter()
    for event in changes(history):
        holders[event["key"]] += 1 if event["event"] in BEGINNINGS else -1
    held = {key: count for key, count in holders.items() if count > 0}
    shown = {lock["name"]: len(lock["holders"]) for lock in printed}
    if (counted, sorted(listed), shown) != (len(held), sorted(held), held):
        sys.exit(f"The views differ.\nINFO: {counted}\nLOCK.LIST: {listed}\nlocks: {shown}\nhistory: {held}")
    return len(held)


def changes(history: list[dict[str, str]]) -> list[dict[str, str]]:
    return [event for event in history if event["event"] in BEGINNINGS | ENDINGS]


def main(mistakes: str, *command: str) -> None:
    for node in NODES:
        node.execute_command("SANDBOX.IGNORE", "*", "KIND", "still-held")
    samples = 0
    with subprocess.Popen(command) as suite:
        while suite.poll() is None:
            try:
                suite.wait(0.3)
            except subprocess.TimeoutExpired:
                if samples < SAMPLES and compare() > 0:
                    samples += 1
    if suite.returncode != 0:
        sys.exit(suite.returncode)
    if compare() + samples == 0:
        sys.exit("No lock was ever seen held.")

    findings = [finding for node in NODES for finding in node.execute_command("SANDBOX.FINDINGS")]
    locks = {(finding["kind"], finding.get("key")) for finding in findings}
    found = " ".join(
        f"{kind}={count}" for kind, count in sorted(collections.Counter(kind for kind, _ in locks).items())
    )
    if found != mistakes:
        sys.exit(f"The suite makes the mistakes '{mistakes}', and the findings are '{found}'.")
    # conformance/run counts passes by this wording.
    print("1 passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
