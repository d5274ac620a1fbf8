"""The object that a test controls its sandbox with."""

from __future__ import annotations

import asyncio
from concurrent.futures import Future
from datetime import timedelta
from typing import Any

from ._control import Control
from ._values import Fault, Finding, LockEvent, milliseconds, parse_event, parse_finding


class Leasehold:
    """The sandbox of the running test. Any thread may use it. Times are seconds, or a `timedelta`.

    With several nodes, a call goes to all of them and the address is the first one's. `node` picks one.
    """

    def __init__(self, control: Control, node: int | None = None) -> None:
        self._control = control
        self._node = node
        ready = control.ready
        address = ready["nodes"][(node or 1) - 1]
        #: The URL for clients. It has the password, if there is one.
        self.url: str = address["url"]
        self.urls: list[str] = [each["url"] for each in ready["nodes"]]
        self.host: str = address["host"]
        self.port: int = address["port"]
        self.password: str | None = ready.get("password")
        #: The Sentinel's host and port, and the name by which it knows the server.
        self.sentinel_address: tuple[str, int] | None = None
        self.master_name: str | None = None
        if sentinel := ready.get("sentinel"):
            self.sentinel_address = (sentinel["host"], sentinel["port"])
            self.master_name = sentinel["master"]

    def __repr__(self) -> str:
        return f"<leasehold at {self.host}:{self.port}>"

    def node(self, number: int) -> Leasehold:
        """One node alone. They are numbered from 1, as in findings."""
        if not 1 <= number <= len(self.urls):
            raise ValueError(f"there is no node {number}; the nodes are 1 to {len(self.urls)}")
        return Leasehold(self._control, number)

    def freeze(self) -> None:
        """Stops the clock, so that a slow machine ends no lease."""
        self._call("SANDBOX.CLOCK", "FREEZE")

    def resume(self) -> None:
        """Lets the clock run on."""
        self._call("SANDBOX.CLOCK", "RESUME")

    def advance(self, seconds: float | timedelta, *, renewing: bool = False) -> None:
        """Moves the clock as if the application were paused, or with `renewing` as if its work were slow."""
        self._call("SANDBOX.CLOCK", "ADVANCE", milliseconds(seconds), *(["RENEWING"] if renewing else []))

    def expire(self, key: str) -> None:
        """Ends the lease of a key now."""
        self._call("SANDBOX.EXPIRE", key)

    def await_waiters(self, key: str, count: int = 1, *, timeout: float | timedelta = 30) -> None:
        """Returns once that many clients wait for the lock, and fails the test if they do not in time."""
        _require_waiters(self._send_await(key, count, timeout).result(), key, count)

    async def await_waiters_async(self, key: str, count: int = 1, *, timeout: float | timedelta = 30) -> None:
        """As `await_waiters`, and lets other asyncio tasks run meanwhile."""
        _require_waiters(await asyncio.wrap_future(self._send_await(key, count, timeout)), key, count)

    def inject(
        self,
        fault: Fault,
        *,
        command: str | None = None,
        key: str | None = None,
        client: str | None = None,
        skip: int | None = None,
        times: int | None = None,
    ) -> None:
        """Applies a fault to the requests with that command, a key that matches and that client name.

        It lets `skip` of them pass first, and acts `times` times, or else until the test ends.
        """
        options = {"COMMAND": command, "KEY": key, "CLIENT": client, "SKIP": skip, "TIMES": times}
        words = [word for name, value in options.items() if value is not None for word in (name, str(value))]
        self._call("SANDBOX.FAULT", "ADD", *fault.action, *words)

    def clear_faults(self) -> None:
        self._call("SANDBOX.FAULT", "CLEAR")

    def checkpoint(self) -> None:
        """Saves the current data as a replica's copy, which `failover` goes back to."""
        self._call("SANDBOX.CHECKPOINT")

    def failover(self) -> None:
        """Goes back to the checkpoint's data (no data without a checkpoint), and drops every connection."""
        self._call("SANDBOX.FAILOVER")

    def take_down(self) -> None:
        """Drops every connection, and refuses new ones until a restart."""
        self._call("SANDBOX.STOP")

    def restart(self, *, empty: bool = False) -> None:
        """Goes down, unless it is down, and comes back on the same port, with its data or empty."""
        self._call("SANDBOX.RESTART", *(["EMPTY"] if empty else []))

    def history(self, key: str | None = None) -> list[LockEvent]:
        """What has happened in this test to every lock, or to one."""
        return [
            parse_event(event) for event in self._call("SANDBOX.HISTORY", *([] if key is None else [key]))
        ]

    def findings(self) -> list[Finding]:
        """The findings, if the test ended now. They still fail the test, unless it calls `expect`."""
        return [parse_finding(finding) for finding in self._call("SANDBOX.FINDINGS")]

    def hints(self) -> list[Finding]:
        """What is only suspicious. A hint fails no test."""
        everything = map(parse_finding, self._call("SANDBOX.FINDINGS", "ALL"))
        return [finding for finding in everything if finding.severity == "hint"]

    def expect(self, kind: str, key: str | None = None) -> None:
        """Requires a finding of this kind, such as `expired-while-held`. The test fails if there is none."""
        self._call("TEST.EXPECT", kind, *([] if key is None else [key]))

    def ignore(self, glob: str, kind: str | None = None) -> None:
        """Reports nothing in this test, or nothing of one kind, about the keys that match."""
        self._call("SANDBOX.IGNORE", glob, *([] if kind is None else ["KIND", kind]))

    def timeline(self) -> str:
        """The history and the findings of this test, as an HTML page."""
        return str(self._call("TEST.TIMELINE"))

    def _send_await(self, key: str, count: int, timeout: float | timedelta) -> Future[Any]:
        command = ("SANDBOX.AWAIT", key, "WAITERS", count, "TIMEOUT", milliseconds(timeout))
        return self._control.send(*command, node=self._node)

    def _call(self, *command: str | int) -> Any:
        return self._control.call(*command, node=self._node)


def _require_waiters(enough_waited: int, key: str, count: int) -> None:
    if not enough_waited:
        raise AssertionError(f"fewer than {count} waited for {key} when the time was up")
