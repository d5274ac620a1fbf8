"""Tests each platform's binary. `.ci/check-release PLATFORM` builds one and selects the tests for it."""

import json
import os
import re
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import pytest
import redis

from platforms import EMULATORS, WINDOWS, Platform, free_port, is_listening, running, wait_until
from projects import ROOT

ACQUIRE = ["LOCK.ACQUIRE", "job", "ann", "LEASE", 600_000, "FENCED"]
DURABLE = ["serve", "--port=0", "--dir=my data"]

#: Takes a lock, sends its arguments as commands, and deletes the lock without checking who holds it.
CARELESS = """
import os, socket, sys
server = socket.create_connection(("127.0.0.1", int(os.environ["REDIS_URL"].split(":")[-1]))).makefile("rw")
def call(command):
    print(command, file=server, flush=True)
    return server.readline().strip()
if call("SET lock:job 5c1d0e7a-93b4-4f6e-8a21-7d3f9b0c6e45 NX PX 10000") == "+OK":
    for command in [*sys.argv[1:], "DEL lock:job"]:
        call(command)
"""

#: Starts a process that listens on the port in its argument, and hangs.
HANGS = """
import subprocess, sys, time
listen = f"import socket, time; s = socket.create_server(('127.0.0.1', {sys.argv[1]})); time.sleep(300)"
subprocess.Popen([sys.executable, "-c", listen])
time.sleep(300)
"""


def only(*names):
    return pytest.mark.parametrize("platform", names, indirect=True)


everywhere, on_windows = only(*EMULATORS), only(WINDOWS)


@pytest.fixture
def platform(request, tmp_path):
    (tmp_path / "careless.py").write_text(CARELESS)
    (tmp_path / "hangs.py").write_text(HANGS)
    return Platform(request.param, tmp_path)


def binary(name):
    return Path(os.environ["DIST"], "bin", name, "leasehold")


@pytest.mark.parametrize(("name", "machine"), [("linux-x64", "X86-64"), ("linux-arm64", "AArch64")])
def test_a_linux_binary_is_static(name, machine):
    headers = subprocess.check_output(["readelf", "--headers", "--dynamic", binary(name)], text=True)
    assert re.search(f"Machine:.*{machine}", headers)
    assert not re.search("INTERP|NEEDED", headers)


@pytest.mark.parametrize(("name", "processor"), [("darwin-x64", 0x1000007), ("darwin-arm64", 0x100000C)])
def test_a_macos_binary_is_a_program_for_its_processor(name, processor):
    content = binary(name).read_bytes()
    magic, found, _, file_type, commands = struct.unpack_from("<5I", content)
    assert (magic, found, file_type) == (0xFEEDFACF, processor, 2)  # MH_MAGIC_64 and MH_EXECUTE
    offset, libraries, is_signed = 32, [], False
    for _ in range(commands):
        kind, size, name_offset = struct.unpack_from("<3I", content, offset)
        if kind == 0xC:  # LC_LOAD_DYLIB
            libraries.append(content[offset + name_offset : offset + size].rstrip(b"\0").decode())
        is_signed |= kind == 0x1D  # LC_CODE_SIGNATURE
        offset += size
    assert "/usr/lib/libSystem.B.dylib" in libraries
    assert all(library.startswith(("/usr/lib/", "/System/Library/")) for library in libraries), libraries
    assert is_signed or name == "darwin-x64", "Apple's processors run only signed programs"


@everywhere
def test_the_library_runs_its_embedded_example(platform):
    assert "the seat was free again" in platform.run(program="embedded_test")


@everywhere
def test_a_lock_is_listed_and_freed(platform):
    with platform.serving("serve", "--port=0", "--memory") as (url, _):
        assert redis.from_url(url).execute_command(*ACQUIRE)
        (listed,) = json.loads(platform.run("locks", "--json", "--url", url))
        assert (listed["name"], listed["holds"][0]["owner"]) == ("job", "ann")
        platform.run("health", "--url", url)
        assert "Freed" in platform.run("unlock", "--yes", "--url", url, "job")
        assert "job" in platform.run("history", "--url", url)
        assert json.loads(platform.run("check", "--json", "--timeout=60s", url))["ok"]


def recorded_scripts():
    """The steps of conformance/cases that run a script and need none of the case runner's features."""
    lines = [it for path in ROOT.glob("conformance/cases/lua_*.txt") for it in path.read_bytes().splitlines()]
    steps = [line.rpartition(b" => ")[0] for line in lines if line.startswith(b"EVAL ")]
    # Those features are a repeated argument, as in `"x"*100`, and a relaxed comparison, as in `~any-order`.
    return [step for step in steps if not re.search(rb'"\*\d|~[a-z-]+$', step)]


#: Scripts that depend on the C library, beyond the recorded ones.
C_LIBRARY_SCRIPTS = [
    b"return string.format('%d|%-16d|%+.15i|%%|%s', 17e11, -17e11, 17e11, 1)",
    b"return string.format('%#x|%X|%o|%u', 2^40, 2^63, 2^40, 2^33)",
    b"return string.format('%5.2f%d%q%c', 1.5, '4294967296', 'a', 65)",
    b"return string.format('%d %d', 1, 'x')",
    b"return string.format('%123d', 1)",
    b"return string.format('%d%', 1)",
    b"return {tonumber('ffffffffff', 16), tonumber(' zzzzzzzz ', 36), tostring(tonumber('12 x', 16))}",
    b"return {tonumber('0x1ffffffff'), tostring(1e15), 1.5e-7 .. '', cjson.encode(1e21)}",
]


def replies(port, steps):
    """Yields the raw bytes of each step's reply. An ECHO after each step marks where the reply ends."""
    with socket.create_connection(("127.0.0.1", port), timeout=120) as connection:
        for step in steps:
            connection.sendall(step + b"\r\nECHO end-of-step\r\n")
            reply = b""
            while not reply.endswith(b"end-of-step\r\n"):
                reply += connection.recv(1 << 16) or pytest.fail(
                    f"the server closed the connection at {step}"
                )
            yield reply


@everywhere
def test_scripts_and_their_errors_give_the_replies_of_redis(platform):
    steps = recorded_scripts() + [b'EVAL "%s" 0' % script for script in C_LIBRARY_SCRIPTS]
    assert len(steps) > 250
    port = free_port()
    with running(
        os.environ["REDIS_SERVER"], "--bind", "127.0.0.1", "--port", str(port), folder=platform.folder
    ):
        wait_until(lambda: is_listening(port), "Redis did not start")
        expected = list(replies(port, steps))
    with platform.serving("serve", "--port=0", "--memory") as (url, _):
        received = list(replies(int(url.split(":")[-1]), steps))
        with pytest.raises(redis.ResponseError, match="time"):
            redis.from_url(url, socket_timeout=300).eval("while true do end", 0)
    differences = [row for row in zip(steps, expected, received, strict=True) if row[1] != row[2]]
    assert not differences, "\n".join(map(str, differences))


@everywhere
def test_a_killed_server_keeps_its_lock_and_its_tokens_rise(platform):
    with platform.serving(*DURABLE) as (url, _):
        token = redis.from_url(url).execute_command(*ACQUIRE)
        assert "in use" in platform.run(*DURABLE, status=1)
    # Every start adds a file, and the ninth causes a compaction, which renames one and removes the others.
    for _ in range(10):
        with platform.serving(*DURABLE) as (url, _):
            assert redis.from_url(url).hkeys("job") == [b"ann"]
    with platform.serving(*DURABLE) as (url, _):
        wait_until(lambda: len(list(platform.folder.glob("my data/journal-*"))) < 8, "nothing was compacted")
        client = redis.from_url(url)
        assert client.delete("job")
        assert client.execute_command(*ACQUIRE) > token


@everywhere
def test_a_server_stops_when_its_directory_is_removed(platform):
    with platform.serving(*DURABLE) as (_, server):
        shutil.rmtree(platform.folder / "my data")
        assert server.wait(timeout=120) == 1


@everywhere
def test_the_sandbox_reports_a_finding(platform):
    sandbox = ["sandbox", "--fail-on-findings", "--timeline=locks.html", "--", platform.python, "careless.py"]
    platform.run(*sandbox)
    assert "expired-while-held" in platform.run(*sandbox, "SANDBOX.CLOCK ADVANCE 11000", status=1)
    assert "lock:job" in (platform.folder / "locks.html").read_text()


@everywhere
def test_the_sandbox_ends_with_its_commands_status(platform):
    platform.run("sandbox", "--", platform.python, "-c", "exit(7)", status=7)
    assert "cannot run" in platform.run("sandbox", "--", "no-such-program", status=127)


@everywhere
def test_the_explorer_finds_a_careless_release(platform):
    report = platform.run("explore", "--timeout=120s", "--", platform.python, "careless.py", status=1)
    assert re.search("Replay: leasehold explore --replay overtaken", report), report


@everywhere
def test_it_stands_in_for_redis_server(platform):
    port = free_port()
    with running(*platform.command(), "redis-server", "--port", str(port), folder=platform.folder):
        wait_until(lambda: is_listening(port), "it did not start")
        assert redis.Redis("127.0.0.1", port).set("key", 1)


@only("linux-x64")
def test_run_holds_the_lock_while_its_command_runs(platform):
    with platform.serving("serve", "--port=0", "--memory") as (url, _):
        listed = platform.run("run", "--url", url, "job", "--", *platform.command(), "locks", "--url", url)
        assert "job" in listed
        assert not redis.from_url(url).exists("job")


@only("linux-x64", "linux-arm64")
def test_run_gives_up_on_a_busy_lock(platform):
    """The only test of `run` on arm64: under QEMU, `run` cannot start its second process, the keeper."""
    with platform.serving("serve", "--port=0", "--memory") as (url, _):
        assert redis.from_url(url).execute_command(*ACQUIRE)
        platform.run("run", "--url", url, "--wait=0", "job", "--", "touch", "ran", status=75)
    assert not (platform.folder / "ran").exists()


@only("linux-x64")
def test_it_serves_from_an_empty_root_as_the_dockerfile_has_it(platform):
    """65532 is the Dockerfile's user and group."""
    shutil.copy(binary(platform.name), platform.folder)
    (platform.folder / "data").mkdir()
    os.chown(platform.folder / "data", 65532, 65532)
    platform.folder.chmod(0o755)
    chroot = ["chroot", "--userspec=65532:65532", platform.folder, "/leasehold"]
    with running(*chroot, "serve", "--port=0", "--dir=/data") as server:
        url = server.stdout.readline()
        assert url, server.stderr.read()
        subprocess.run([*chroot, "health", "--url", url], check=True)


@on_windows
def test_what_windows_lacks_is_refused(platform):
    ran = ["--", platform.python, "-c", "open('ran', 'w')"]
    assert "not available on Windows" in platform.run("run", "--wait", "0", "job", *ran, status=2)
    assert not (platform.folder / "ran").exists()
    assert "no Unix sockets" in platform.run(*DURABLE, "--unix-socket=socket", status=2)
    assert "daemonize" in platform.run(
        "redis-server", "--port", str(free_port()), "--daemonize", "yes", status=2
    )


@on_windows
@pytest.mark.parametrize("name", [r".\tool", "tool"])
def test_a_batch_file_in_the_current_folder_is_found_without_its_extension(platform, name):
    (platform.folder / "tool.cmd").write_text("@echo %1 at %REDIS_URL%\r\n")
    assert "test at redis://" in platform.run("sandbox", "--", name, "test")


@on_windows
def test_a_status_beyond_a_byte_is_passed_on(platform):
    check = f"import subprocess, sys; print(subprocess.call({platform.command()[1:]} + sys.argv[1:]))"
    inner = ["sandbox", "--", platform.python, "-c", "exit(256)"]
    assert platform.run("sandbox", "--", platform.python, "-c", check, *inner).strip() == "256"


@on_windows
@pytest.mark.parametrize("subcommand", ["sandbox", "explore"])
def test_the_commands_descendants_end_when_leasehold_is_killed(platform, subcommand):
    port = free_port()
    command = [subcommand, "--", platform.python, "hangs.py", str(port)]
    with running(*platform.command(), *command, folder=platform.folder):
        wait_until(lambda: is_listening(port), "the command did not start")
    wait_until(lambda: not is_listening(port), "the command's child has outlived leasehold")


@on_windows
def test_the_sandbox_ends_with_the_process_that_started_it(platform):
    port = free_port()
    start = f"import subprocess; subprocess.call({platform.command()[1:]} + ['sandbox', '--port={port}'])"
    with running("wine", platform.python, "-c", start):
        wait_until(lambda: is_listening(port), "the sandbox did not start")
    wait_until(lambda: not is_listening(port), "the sandbox has outlived its parent")


@on_windows
def test_the_lock_file_cannot_be_removed_from_under_a_server(platform):
    with platform.serving(*DURABLE):
        remove = ["sandbox", "--", platform.python, "-c", "import os; os.remove('my data/lock')"]
        assert "PermissionError" in platform.run(*remove, status=1)
