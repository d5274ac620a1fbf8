"""Fixtures that outlive a test, or hold a lock around it."""

import pytest
import redis


@pytest.fixture(scope="module")
def client(leasehold_url):
    with redis.from_url(leasehold_url) as client:
        client.set("stock", 10)
        yield client


@pytest.mark.parametrize("repetition", range(6))
def test_starts_from_the_fixtures_data_and_sees_no_other_test(client, repetition):
    assert [client.decr("stock") for _ in range(10)] == list(reversed(range(10)))


@pytest.fixture
def rival(client):
    with client.lock("report", timeout=60):
        yield


def test_a_fixture_may_hold_a_lock_until_its_teardown(client, rival):
    assert not client.lock("report", timeout=60).acquire(blocking=False)


# As the module's last test, it shows that the module's fixtures last through the explorer's reruns.
@pytest.mark.leasehold(explore=True)
def test_bug_foreign_release(client):
    assert client.lock("report", timeout=60).acquire(blocking=False)  # takes the lock
    client.delete("report")
