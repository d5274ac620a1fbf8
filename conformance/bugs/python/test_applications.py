"""Correct applications, much of whose traffic looks like locking. Everything must work, with no finding.

`pause` and `work` advance the sandbox's clock by so many seconds. Only `work` lets background renewals go on.
"""

from uuid import uuid4

import pytest
from celery import Celery, chord
from celery.contrib.testing.worker import start_worker
from django.conf import settings
from django.core.cache import cache

from harness import URL, pause, reset, sandbox, work

settings.configure(CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": URL}})


@pytest.fixture(autouse=True)
def no_finding_now_or_once_every_key_has_expired():
    reset()
    yield
    assert sandbox("FINDINGS") == []
    pause(2 * 24 * 3600)
    assert sandbox("FINDINGS") == []


def test_celery_runs_tasks_through_its_broker_and_backend():
    # The worker's BRPOP must time out, or it never sees that it should stop.
    sandbox("CLOCK", "RESUME")
    app = Celery(broker=URL, backend=URL)

    @app.task
    def total(amounts):
        return sum(amounts)

    @app.task(bind=True, acks_late=True)
    def flaky(task):
        if task.request.retries == 0:
            raise task.retry(countdown=0)
        return "done"

    @app.task(bind=True)
    def import_feed(task, feed):
        """Runs once at a time, with a cache entry as the lock."""
        if not cache.add(f"import:{feed}", task.request.id, 600):
            return "skipped"
        try:
            return "imported"
        finally:
            cache.delete(f"import:{feed}")

    with app, start_worker(app, perform_ping_check=False, shutdown_timeout=60):
        assert chord([total.s([1, 2]), total.s([3, 4])])(total.s()).get(timeout=60) == 10
        assert flaky.delay().get(timeout=60) == "done"
        assert [import_feed.delay("news").get(timeout=60) for _ in range(2)] == ["imported", "imported"]
    # The broker's own lock, under which a worker restores unacknowledged messages.
    assert sandbox("HISTORY", "unacked_mutex")


def test_django_adds_cache_entries_only_if_they_are_absent():
    token = cache.get_or_set("csrf:ann", lambda: str(uuid4()), 60)
    assert not cache.add("csrf:ann", str(uuid4()), 60)
    assert cache.get("csrf:ann") == token
    assert cache.touch("csrf:ann", 120)
    pause(121)
    assert cache.get("csrf:ann") is None
    assert not cache.delete("csrf:ann")

    assert cache.add("settings", {"theme": "dark"}, timeout=None)
    cache.set("settings", {"theme": "light"}, timeout=None)
    assert cache.delete("settings")


def test_django_counts_requests_in_a_window():
    for expected in (1, 2, 3):
        cache.add("rate:ann", 0, 60)
        assert cache.incr("rate:ann") == expected
    pause(61)
    assert cache.add("rate:ann", 0, 60)


def test_django_takes_a_lock_and_extends_it():
    with cache.lock("export", timeout=60) as lock:
        assert not cache.lock("export", timeout=60).acquire(blocking=False)
        work(30)
        lock.extend(60)
        work(40)
    assert not lock.locked()
