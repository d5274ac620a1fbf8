"""Explores single-threaded programs on redis-py and python-redis-lock, through SANDBOX.EXPLORE."""

import contextlib
import json
import os
import random
import string
import time
import uuid

import pytest
import redis
import redis_lock

URL = os.environ["REDIS_URL"]
REPEATS = int(os.environ.get("REPEATS", "1"))

COMPARE_AND_DELETE = "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1])"
COMPARE_AND_EXPIRE = "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('pexpire', KEYS[1], 60000)"


def explore(program, wait_ms):
    """Runs the program once as it is and once for each trial, and returns the kinds found and the report.

    `wait_ms` is how long a rival keeps the lock. Every trial must reach the request that its fault is for.
    """
    with redis.Redis.from_url(URL, protocol=3, decode_responses=True) as control:

        def command(*arguments):
            return control.execute_command("SANDBOX.EXPLORE", *arguments)

        def run(*allowed_errors):
            control.execute_command("SANDBOX.RESET")
            with redis.Redis.from_url(URL) as client, contextlib.suppress(*allowed_errors):
                program(client)
            return command("FINISH")

        command("RECORD", "WAIT", wait_ms)
        results = [run()]
        for trial in command("TRIALS"):
            command("BEGIN", trial["id"])
            results.append(run(Exception))
        report = command("REPORT")
        command("END")
        control.execute_command("SANDBOX.RESET")
    assert {result["outcome"] for result in results} <= {"passed", "failed"}, report
    return {finding["kind"] for result in results for finding in result["findings"]}, report


def check(program, findings, wait_ms):
    for _ in range(REPEATS):
        found, report = explore(program, wait_ms)
        assert found == findings, report


def bug(*findings):
    """Makes two tests of `program(client, fixed)`: the bug, and with `fixed` its correct twin."""

    def decorate(program):
        @pytest.mark.parametrize("fixed", [False, True], ids=["bug", "twin"])
        def test(fixed):
            check(lambda client: program(client, fixed), set() if fixed else set(findings), 60_000)

        return test

    return decorate


def correct(program):
    """Makes a test of a program that gets no finding. It may wait for ever, so the rival leaves soon."""
    return lambda: check(program, set(), 400)


def take(client, name):
    token = uuid.uuid4().hex
    return token if client.set(name, token, nx=True, px=60_000) else None


def release(client, name, token):
    client.eval(COMPARE_AND_DELETE, 1, name, token)


@contextlib.contextmanager
def holding(client, name):
    token = take(client, name)
    assert token
    try:
        yield token
    finally:
        release(client, name, token)


@bug("foreign-release")
def test_a_release_in_finally_after_a_refusal(client, fixed):
    lock = client.lock("door", timeout=60)
    try:
        if lock.acquire(blocking=False):
            client.incr("visits")
    finally:
        if lock.owned():
            lock.release()
        elif not fixed:
            client.delete("door")


@bug("foreign-release")
def test_a_lock_that_looks_stuck_is_deleted(client, fixed):
    lock = client.lock("door", timeout=60, blocking=False)
    if lock.locked() and not fixed:
        client.delete("door")
    with lock:
        client.incr("visits")


@bug("still-held")
def test_no_finally(client, fixed):
    lock = client.lock("door", timeout=60, blocking=False)
    if fixed:
        with lock:
            client.incr("visits")
    elif lock.acquire():
        client.incr("visits")
        lock.release()


@bug("still-held")
def test_no_finally_around_a_transaction_in_a_test_that_flushes(client, fixed):
    client.flushall()
    try:
        token = take(client, "door")
        if token:
            with contextlib.suppress(*[redis.ResponseError] if fixed else []):
                client.pipeline().incr("visits").lpush("log", "visit").execute()
            release(client, "door", token)
    finally:
        client.flushall()


@bug("still-held")
def test_the_first_lock_stays_held_when_the_second_is_refused(client, fixed):
    source, target = (client.lock(f"account:{random.randrange(10**9)}", timeout=60) for _ in range(2))
    if not source.acquire(blocking=False):
        return
    is_refused = False
    try:
        is_refused = not target.acquire(blocking=False)
        if not is_refused:
            target.release()
    finally:
        if fixed or not is_refused:
            source.release()


@bug("foreign-release")
def test_a_blind_del_in_a_loop_over_names_with_random_letters(client, fixed):
    for _ in range(100):
        name = "invoice:" + "".join(random.choices(string.ascii_lowercase[6:], k=12))
        token = take(client, name)
        if token:
            release(client, name, token) if fixed else client.delete(name)


@bug("foreign-release")
def test_get_then_del(client, fixed):
    name = str(uuid.uuid4())
    token = take(client, name)
    with client.pipeline() as transaction:
        if fixed:
            transaction.watch(name)
        if token and client.get(name) == token.encode():
            transaction.multi()
            transaction.delete(name).execute() if fixed else client.delete(name)


@bug("foreign-renewal")
def test_a_blind_pexpire(client, fixed):
    with holding(client, "door") as token:
        client.eval(COMPARE_AND_EXPIRE, 1, "door", token) if fixed else client.pexpire("door", 60_000)


@bug("no-ttl")
def test_setnx_then_expire(client, fixed):
    token = uuid.uuid4().hex
    if client.set("door", token, nx=True, ex=60) if fixed else client.setnx("door", token):
        if not fixed:
            client.expire("door", 60)
        release(client, "door", token)


@correct
def test_redis_pys_lock_as_documented(client):
    with client.lock("door", timeout=60, sleep=0.02) as lock:
        client.incr("visits")
        lock.extend(30)
        lock.reacquire()
        assert lock.owned()
        with client.lock("safe", timeout=60, sleep=0.02):
            client.set("contents", "gold")
    assert not lock.locked()


@correct
def test_python_redis_lock_as_documented(client):
    # Its waiters block on a list until a release pushes to it, and with no timeout they wait for ever.
    with redis_lock.Lock(client, f"door-{uuid.uuid4()}", expire=600, auto_renewal=True):
        client.incr("visits")


@correct
def test_a_test_that_deletes_its_keys_before_and_after(client):
    client.delete("door")
    try:
        with holding(client, "door"):
            client.incr("visits")
    finally:
        client.delete("door")


@correct
def test_a_test_that_deletes_whatever_keys_it_finds(client):
    try:
        with holding(client, "door"):
            client.incr("visits")
    finally:
        for key in client.scan_iter():
            client.delete(key)


@correct
def test_keys_that_are_meant_to_run_out(client):
    client.lock("debounce", timeout=60).acquire(blocking=False)
    client.set("request:7", uuid.uuid4().hex, nx=True, ex=60)
    if client.set("cache:menu", "soup", nx=True, ex=60):
        client.delete("cache:menu")
    with holding(client, "door"):
        client.incr("visits")


@correct
def test_a_lock_that_is_taken_over_once_its_stated_deadline_has_passed(client):
    mine = json.dumps({"holder": "web", "until": int(time.time() * 1000) + 60_000})
    while not client.set("door:lock", mine, nx=True, ex=60):
        if json.loads(client.get("door:lock") or mine)["until"] < time.time() * 1000 - 5000:
            client.delete("door:lock")
        time.sleep(0.02)
    release(client, "door:lock", mine)
