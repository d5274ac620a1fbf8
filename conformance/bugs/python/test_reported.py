"""Bugs that people have reported in other projects, each rewritten as a small program.

Each test runs as the bug, which must get the findings or the hint that `@bug` names, and again with `fixed`.
"""

import contextlib
import uuid

import redis
import redis_lock
from redis.backoff import NoBackoff
from redis.retry import Retry

from harness import bug, connect, pause, sandbox, work

DELETE_IF_MINE = "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0"


def new_token():
    return uuid.uuid4().hex


def release(client, key, token):
    return client.eval(DELETE_IF_MINE, 1, key, token)


def now(client):
    return client.time()[0]


# https://github.com/laravel/horizon/issues/1738
# Neither its name nor its value tells this key from a cache entry, so the bug is only hinted at.
@bug(hint="no-ttl")
def test_the_lease_is_set_by_a_second_command(client, fixed):
    key = "queues:trim-metrics"
    if fixed:
        assert client.set(key, 1, nx=True, ex=60)
    else:
        assert client.setnx(key, 1)
        client.expire(key, 60)
    client.ltrim("queues:metrics", 0, 23)
    client.delete(key)


# https://github.com/rogermadjos/node-mutex/issues/2
@bug("foreign-renewal")
def test_every_refused_attempt_restarts_the_lease(client, fixed):
    key = "thumbnails/42.png"

    def acquire(token):
        if fixed:
            return client.set(key, token, nx=True, ex=30)
        return client.pipeline().setnx(key, token).expire(key, 30).execute()[0]

    holder, waiter = new_token(), new_token()
    assert acquire(holder)
    for _attempt in range(3):
        work(2)
        assert not acquire(waiter)
    assert release(client, key, holder)


# https://github.com/nateware/redis-objects/issues/234
@bug("expired-while-held", "foreign-release")
def test_the_check_before_a_release_mistakes_milliseconds_for_seconds(client, fixed):
    key, lease_ms = "team:7:roster", 5000

    @contextlib.contextmanager
    def locked(process):
        started = now(process)
        assert process.set(key, started, nx=True, px=lease_ms)
        yield
        if now(process) < started + (lease_ms / 1000 if fixed else lease_ms):
            process.delete(key)

    # The other process acquires inside the first one's block, and releases after it.
    with connect() as other, contextlib.ExitStack() as other_work, locked(client):
        pause(6)
        other_work.enter_context(locked(other))


# https://github.com/kent8192/reinhardt-web/issues/740
# A cache entry that is added twice and invalidated twice has the same traffic, so this is only a hint.
@bug(hint="foreign-release")
def test_a_refused_worker_deletes_a_lock_whose_value_is_constant(client, fixed):
    key = "task:1187"

    @contextlib.contextmanager
    def attempt():
        value = new_token() if fixed else "1"
        try:
            yield client.set(key, value, nx=True, ex=120)
        finally:
            if fixed:
                release(client, key, value)
            else:
                client.delete(key)

    with attempt() as first:
        assert first
        with attempt() as second:
            assert not second
        work(3)


# https://github.com/FoundatioFx/Foundatio.Redis/issues/73
@bug("expired-while-held")
def test_a_renewal_passes_seconds_as_milliseconds(client, fixed):
    replace_if_mine = client.register_script(
        "if redis.call('get', KEYS[1]) ~= ARGV[1] then return 0 end "
        "return redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2])"
    )
    key, token, lease = "Migrations.Run", new_token()[:8], 60
    assert client.set(key, token, nx=True, ex=lease)
    work(20)
    assert replace_if_mine([key], [token, lease * 1000 if fixed else lease])
    work(20)
    release(client, key, token)


# https://github.com/kent8192/reinhardt-web/issues/2719
@bug("expired-while-held")
def test_a_short_renewal_is_rounded_down_to_zero(client, fixed):
    key, token, lease_ms = "task:2204", new_token(), 800
    assert client.set(key, token, nx=True, px=lease_ms)
    if fixed:
        client.pexpire(key, lease_ms)
    else:
        client.expire(key, lease_ms // 1000)
    client.rpush("task:2204:log", "done")
    release(client, key, token)


# https://github.com/redis/redis-py/pull/4258
@bug("still-held")
def test_a_failed_release_forgets_the_token_that_its_retry_needs(client, fixed):
    key = "payout batch 9"
    tokens = {key: new_token()}

    def unlock(pool):
        token = tokens.get(key) if fixed else tokens.pop(key, None)
        if token:
            release(pool, key, token)
            tokens.pop(key, None)

    with connect(retry=Retry(NoBackoff(), 0)) as pool:
        assert pool.set(key, tokens[key], nx=True, ex=600)
        client.rpush("payouts:sent", 9)
        sandbox("FAULT", "ADD", "DISCONNECT", "COMMAND", "EVAL", "TIMES", 1)
        try:
            unlock(pool)
        except redis.ConnectionError:
            unlock(pool)


# https://github.com/openlinker-project/openlinker/pull/2717
# An idempotency key that turns a duplicate away has the same traffic, so this is only a hint.
@bug(hint="still-held")
def test_a_resent_acquire_is_refused_by_its_own_token(client, fixed):
    key, token = "sync:orders:shop-3", new_token()
    sandbox("FAULT", "ADD", "DROP-REPLY", "COMMAND", "SET", "TIMES", 1)
    with connect(retry=Retry(NoBackoff(), 1), decode_responses=True) as pool:
        acquired = pool.set(key, token, nx=True, ex=300)
        if fixed and not acquired:
            acquired = pool.get(key) == token
        assert bool(acquired) == fixed
        if acquired:
            client.hincrby("orders:synced", "shop-3")
            release(pool, key, token)


# https://github.com/medusajs/medusa/pull/16284
# Five threads that share the connection could send the same requests, so this is only a hint.
@bug(hint="lock-order")
def test_a_checkout_locks_its_items_in_the_order_of_the_cart(client, fixed):
    for cart in (["sku_tea", "sku_cup"], ["sku_cup", "sku_pot", "sku_tea"]):
        with contextlib.ExitStack() as held:
            for item in sorted(cart) if fixed else cart:
                held.enter_context(client.lock(item, timeout=30))
            for item in cart:
                client.hincrby("reserved", item)


# https://github.com/laravel/framework/pull/52375
@bug("two-holders")
def test_a_deployment_flushes_the_database_that_has_the_locks(client, fixed):
    key, first, second = "app_cache_:send-invoices", new_token(), new_token()
    with connect(db=1 if fixed else 0) as locks:
        assert locks.set(key, first, nx=True, ex=900)
        client.set("app_cache_:home", "<html>", ex=60)
        client.flushdb()
        if locks.set(key, second, nx=True, ex=900):
            work(5)
            release(locks, key, second)
        release(locks, key, first)


# https://github.com/phpnode/YiiRedis/pull/18
@bug("foreign-release")
def test_two_workers_both_clear_a_stale_deadline(client, fixed):
    key = "site.sitemap"

    def sees_stale_lock(worker):
        return not worker.setnx(key, now(worker) + 30) and int(worker.get(key)) < now(worker)

    def take_over(worker):
        if fixed:
            return int(worker.getset(key, now(worker) + 30)) < now(worker)
        worker.delete(key)
        return worker.setnx(key, now(worker) + 30)

    with connect() as crashed:
        assert crashed.setnx(key, now(crashed) + 30)
    pause(45)
    with connect() as other:
        workers = [worker for worker in (client, other) if sees_stale_lock(worker)]
        holders = [worker for worker in workers if take_over(worker)]
        assert len(holders) == (1 if fixed else 2)
        work(2)
        for holder in holders:
            holder.delete(key)


# https://github.com/betagouv/zam/pull/607
@bug("foreign-release", raises=redis_lock.NotAcquired)
def test_the_web_server_resets_all_locks_when_it_starts(client, fixed):
    def start_web_server():
        with connect() as web:
            if not fixed:
                redis_lock.reset_all(web)
            web.get("data:version")

    # The fix resets the locks during the deployment, before any worker runs.
    if fixed:
        redis_lock.reset_all(client)
    with redis_lock.Lock(client, "data", expire=120):
        start_web_server()
        work(10)
