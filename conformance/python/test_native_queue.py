"""The recipes of docs/native-queue.md, in a sandbox.

QUEUE_WORKER is a command that runs one language's recipe, and QUEUE_RECIPE is the recipe's file. The worker's
tasks share a client that has one connection and a read timeout of 1 s, which a wait for a lock must outlast.

The input line `TASK LOCK WAIT_MS LEASE_MS` starts a task, and `TASK` alone ends its work, with an error if
the task is named `failing`. The worker prints `TASK held TOKEN` when the work starts, and at the end `TASK`
with `done`, `busy`, `lost` or `error MESSAGE`.
"""

import os
import queue
import subprocess
import threading
import time
from pathlib import Path

import pytest
import redis

LONG_MS = 600_000
SHORT_LEASE_MS = 3000
PATIENCE_MS = 45_000


class Worker:
    def __init__(self, process):
        self.process = process
        self.lines = {}
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            task, text = line.strip().split(" ", 1)
            self.lines[task].put(text)

    def start(self, task, name, wait=LONG_MS, lease=LONG_MS):
        self.lines[task] = queue.Queue()
        print(task, name, wait, lease, file=self.process.stdin, flush=True)

    def next(self, task):
        return self.lines[task].get(timeout=PATIENCE_MS / 1000)

    def finish(self, task):
        print(task, file=self.process.stdin, flush=True)
        return self.next(task)


@pytest.fixture(scope="module")
def worker():
    command = ["bash", "-c", os.environ["QUEUE_WORKER"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Worker(process)
        process.stdin.close()
        process.wait()


@pytest.fixture
def send():
    url = os.environ["REDIS_URL"]
    with redis.Redis.from_url(url, protocol=3, decode_responses=True, socket_timeout=None) as client:
        yield client.execute_command
        client.execute_command("SANDBOX.FAULT", "CLEAR")


def fault(send, name, action, command, *options):
    send("SANDBOX.FAULT", "ADD", *action.split(), "COMMAND", command, "KEY", name, *options)


def events(send, name):
    return [event["event"] for event in send("SANDBOX.HISTORY", name)]


def await_waiter(send, name):
    assert send("SANDBOX.AWAIT", name, "WAITERS", 1, "TIMEOUT", PATIENCE_MS)


def test_the_page_shows_the_recipe_whole():
    conformance = Path(__file__).parent.parent
    recipe = (conformance / os.environ["QUEUE_RECIPE"]).read_text()
    blocks = (conformance.parent / "docs/native-queue.md").read_text().split("```")[1::2]
    assert recipe in [block.split("\n", 1)[1] for block in blocks]


def test_a_holder_renews_while_its_process_waits_past_the_read_timeout(worker, send, name):
    worker.start("first", name, lease=SHORT_LEASE_MS)
    assert worker.next("first") == "held 1"
    worker.start("second", name, lease=SHORT_LEASE_MS)
    await_waiter(send, name)
    # Clients time out by the real clock. This outlasts the read timeout and either task's lease.
    time.sleep(SHORT_LEASE_MS / 1000 + 1)
    assert worker.finish("first") == "done"
    assert worker.next("second") == "held 2"
    assert worker.finish("second") == "done"
    history = events(send, name)
    assert history.count("waiting") == 1, "the waiter lost its place"
    assert history.count("released") == 2


def test_a_wait_runs_out(worker, send, name):
    send("LOCK.ACQUIRE", name, "other", "LEASE", LONG_MS)
    worker.start("task", name, wait=100)
    assert worker.next("task") == "busy"
    assert send("LOCK.RELEASE", name, "other") == 1


def test_a_wait_outlasts_its_connection(worker, send, name):
    send("LOCK.ACQUIRE", name, "other", "LEASE", LONG_MS)
    worker.start("task", name)
    await_waiter(send, name)
    send("CLIENT", "KILL", "TYPE", "normal")
    await_waiter(send, name)
    send("LOCK.RELEASE", name, "other")
    assert worker.next("task") == "held 1"
    assert worker.finish("task") == "done"
    assert not send("EXISTS", name)


@pytest.mark.parametrize("action", ["DROP-REPLY", "DISCONNECT"])
@pytest.mark.parametrize("command", ["LOCK.ACQUIRE", "LOCK.RENEW", "LOCK.RELEASE"])
def test_a_lost_request_or_reply_changes_nothing(worker, send, name, action, command):
    fault(send, name, action, command, "TIMES", 1)
    worker.start("task", name)
    assert worker.next("task") == "held 1"
    assert worker.finish("task") == "done"
    assert not send("EXISTS", name)
    assert send("SANDBOX.FAULT", "LIST") == [], "the fault never acted"


def test_a_grant_whose_reply_never_arrives_is_released(worker, send, name):
    fault(send, name, "DROP-REPLY", "LOCK.ACQUIRE")
    worker.start("task", name, wait=300)
    assert worker.next("task").startswith("error")
    assert "acquired" in events(send, name)
    assert not send("EXISTS", name)


def test_an_error_reply_ends_the_wait(worker, send, name):
    fault(send, name, "ERROR OOM", "LOCK.ACQUIRE")
    worker.start("task", name)
    assert worker.next("task").startswith("error")


def test_work_that_fails_releases(worker, send, name):
    worker.start("failing", name)
    assert worker.next("failing") == "held 1"
    assert worker.finish("failing") == "error the work failed"
    assert not send("EXISTS", name)


def test_a_removed_lock_stops_the_work(worker, send, name):
    worker.start("task", name, lease=SHORT_LEASE_MS)
    assert worker.next("task") == "held 1"
    send("DEL", name)
    assert worker.next("task") == "lost"


def test_a_loss_since_the_last_renewal_is_reported(worker, send, name):
    worker.start("task", name)
    assert worker.next("task") == "held 1"
    send("DEL", name)
    assert worker.finish("task") == "lost"


def test_unanswered_renewals_stop_the_work(worker, send, name):
    fault(send, name, "DROP-REPLY", "LOCK.RENEW")
    worker.start("task", name, lease=SHORT_LEASE_MS)
    assert worker.next("task") == "held 1"
    assert worker.next("task") == "lost"
