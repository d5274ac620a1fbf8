"""Debian's prometheus-redis-exporter, with the script that the deployment page gives for it."""

import os
import pathlib
import socket
import subprocess
import time
import urllib.error
import urllib.request

import pytest
import redis

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "deployment.md"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def scrape(urls, server, tmp_path):
    """A function that scrapes once, and returns the samples and the exporter's log."""
    server.flushall()
    script, address = tmp_path / "locks.lua", free_address()
    script.write_text(PAGE.read_text().split("```lua\n")[1].split("```")[0])
    options = ["-redis.addr", urls[0], "-web.listen-address", address, "-script", script]
    exporter = subprocess.Popen([os.environ["REDIS_EXPORTER"], *options], stderr=subprocess.PIPE, text=True)
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def run():
        while exporter.poll() is None:
            try:
                lines = without_proxy.open(f"http://{address}/metrics").read().decode().splitlines()
            except urllib.error.URLError:
                time.sleep(0.05)
                continue
            exporter.kill()
            return dict(line.rsplit(" ", 1) for line in lines if line[0] != "#"), exporter.stderr.read()
        pytest.fail(exporter.stderr.read())

    with exporter:
        yield run
        exporter.kill()


def test_a_scrape_has_the_servers_figures_and_meets_no_error(scrape, server):
    server.set("job", "ann", nx=True, px=600_000)
    errors = server.info()["total_error_replies"]
    samples, log = scrape()

    assert [line for line in log.splitlines() if "level=info" not in line] == []
    assert server.info()["total_error_replies"] == errors
    assert (samples["redis_up"], samples['redis_exporter_last_scrape_error{err=""}']) == ("1", "0")
    assert samples['redis_db_keys{db="db0"}'] == samples['redis_db_keys_expiring{db="db0"}'] == "1"
    assert float(samples["redis_memory_used_bytes"]) > 0
    held = "1" if "leasehold_version" in server.info() else None
    assert samples.get('redis_script_values{key="locks_held"}') == held


def test_a_scrape_counts_each_commands_calls_and_each_kind_of_error(scrape, server, name):
    server.config_resetstat()
    server.append(name, "text")
    for failing in [("LPOP", name), ("LPOP",)]:
        with pytest.raises(redis.ResponseError):
            server.execute_command(*failing)
    samples, _ = scrape()

    assert samples['redis_commands_total{cmd="append"}'] == "1"
    for outcome in ["", "_failed_calls", "_rejected_calls"]:
        assert samples[f'redis_commands{outcome}_total{{cmd="lpop"}}'] == "1"
    assert samples['redis_errors_total{err="WRONGTYPE"}'] == "1"
