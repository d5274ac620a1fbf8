import pytest
import redis


@pytest.fixture(scope="module")
def stock(leasehold_url):
    with redis.from_url(leasehold_url) as client:
        client.set("stock", 10)
        yield client


def test_sees_the_modules_data(stock):
    assert stock.keys() == [b"stock"]


def test_sees_the_data_of_both_fixtures(stock, catalogue, tmp_path):
    assert sorted(stock.keys()) == [b"catalogue", b"stock"]
