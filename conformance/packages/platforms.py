"""Runs the binaries in $DIST/bin, under QEMU or Wine where they are not for this machine."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

WINDOWS = "win32-x64"
EMULATORS = {"linux-x64": [], "linux-arm64": ["qemu-aarch64"], WINDOWS: ["wine"]}


def windows_tool(name: str) -> Path:
    return Path(os.environ["WINDOWS_TOOLS"], name)


def wait_until(condition: Callable[[], object], failure: str) -> None:
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up, failure
        time.sleep(0.05)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def running(*command: str | Path, folder: Path | None = None) -> Iterator["subprocess.Popen[str]"]:
    """A process that is killed at the end."""
    # Under Wine, Python cannot start if it inherits one of pytest's files as a stream.
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Platform:
    """One platform's binary, which runs in `folder`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        #: A Python that the binary can start.
        self.python = windows_tool("python.exe") if name == WINDOWS else Path(sys.executable)

    def command(self, program: str = "leasehold") -> list[str]:
        suffix = ".exe" if self.name == WINDOWS else ""
        return [*EMULATORS[self.name], f"{os.environ['DIST']}/bin/{self.name}/{program}{suffix}"]

    def run(self, *arguments: str | Path, status: int = 0, program: str = "leasehold") -> str:
        """Runs the program, checks its exit status, and returns what it printed on both streams."""
        command, pipe = [*self.command(program), *arguments], subprocess.PIPE
        done = subprocess.run(command, cwd=self.folder, input=b"", stdout=pipe, stderr=subprocess.STDOUT)
        output = done.stdout.decode(errors="replace")
        assert done.returncode == status, output
        return output

    @contextlib.contextmanager
    def serving(self, *arguments: str | Path) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
        """Starts a subcommand that prints a URL first. Gives that URL and the process."""
        with running(*self.command(), *arguments, folder=self.folder) as process:
            assert process.stdout
            assert process.stderr
            url = process.stdout.readline().strip()
            assert url.startswith("redis://"), process.stderr.read()
            yield url, process
