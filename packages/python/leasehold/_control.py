"""A `leasehold sandbox --control` process, and the lines of JSON that pass through its standard streams."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from importlib import metadata
from typing import Any

from ._values import SandboxError

ENDED = "the sandbox's process has ended"


@functools.cache
def installed_binary() -> str:
    """The program that came in this wheel. Its folder need not be on the path."""
    files = metadata.files("leasehold") or []
    return str(next(file for file in files if file.name in ("leasehold", "leasehold.exe")).locate())


class Control:
    """The sandbox exits when its input closes, so it does not outlive Python, even if Python is killed."""

    def __init__(self, options: Sequence[str]) -> None:
        command = [os.environ.get("LEASEHOLD_BINARY") or installed_binary(), "sandbox", "--control", *options]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        line = self._output.readline()
        if not line:
            self._process.communicate()
            raise SandboxError(f"{command} ended at once, and its message is on standard error")
        #: The first line of output, which says where the sandbox listens.
        self.ready: dict[str, Any] = json.loads(line)
        self._pid = os.getpid()
        self._ids = itertools.count()
        self._sending = threading.Lock()
        self._unanswered: dict[int, Future[Any]] = {}
        self._reader = threading.Thread(target=self._read_output, name="leasehold-control", daemon=True)
        self._reader.start()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which shares the streams and so must not use them."""
        return os.getpid() != self._pid

    def call(self, *command: str | int, node: int | None = None) -> Any:
        """Runs a command on one node, or on all, and returns its result."""
        return self.send(*command, node=node).result()

    def send(self, *command: str | int, node: int | None = None) -> Future[Any]:
        if self.is_inherited:
            raise SandboxError("only the process that started a sandbox can control it")
        answer: Future[Any] = Future()
        # The sandbox answers every request, so a caller that gives up must not cancel the future.
        answer.set_running_or_notify_cancel()
        with self._sending:
            request_id = next(self._ids)
            request = json.dumps({"id": request_id, "node": node, "command": command}, ensure_ascii=False)
            self._unanswered[request_id] = answer
            try:
                self._input.write(request.encode(errors="replace") + b"\n")
                self._input.flush()
            except (OSError, ValueError) as error:
                raise SandboxError(ENDED) from error
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join()

    def _read_output(self) -> None:
        with self._output:
            # A sandbox that dies may leave its last line unfinished.
            for reply in (json.loads(line) for line in self._output if line.endswith(b"\n")):
                answer = self._unanswered.pop(reply["id"])
                if "error" in reply:
                    answer.set_exception(SandboxError(reply["error"]))
                else:
                    answer.set_result(reply["result"])
        with self._sending, contextlib.suppress(OSError):
            for answer in self._unanswered.values():
                answer.set_exception(SandboxError(ENDED))
            self._input.close()
