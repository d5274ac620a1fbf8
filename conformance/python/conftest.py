import os
import uuid

import pytest
import redis


@pytest.fixture
def name():
    return f"test-{uuid.uuid4()}"


@pytest.fixture
def urls():
    return os.environ["REDIS_URLS"].split(",")


@pytest.fixture
def server(urls):
    with redis.Redis.from_url(urls[0], decode_responses=True) as client:
        yield client
