"""A session's fixture that is first needed partway through first_module.py."""

import pytest
import redis


@pytest.fixture(scope="session")
def catalogue(leasehold_url):
    with redis.from_url(leasehold_url) as client:
        client.set("catalogue", 1)
        yield client
