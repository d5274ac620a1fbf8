"""The values that calls to the sandbox take and return."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any


class SandboxError(Exception):
    """The sandbox did not start, has ended, or refused a call."""


def milliseconds(seconds: float | timedelta) -> int:
    return round((seconds.total_seconds() if isinstance(seconds, timedelta) else seconds) * 1000)


@dataclass(frozen=True)
class Fault:
    """Something that goes wrong. `Leasehold.inject` says which requests it applies to."""

    action: tuple[str, ...]

    @staticmethod
    def error(text: str) -> Fault:
        """Answers with this error, which starts with a code such as `ERR`, and does not run the request."""
        return Fault(("ERROR", text))

    @staticmethod
    def delay(seconds: float | timedelta) -> Fault:
        """Holds back the request, and those behind it on its connection."""
        return Fault(("DELAY", str(milliseconds(seconds))))

    @staticmethod
    def disconnect() -> Fault:
        """Closes the connection, and does not run the request."""
        return Fault(("DISCONNECT",))

    @staticmethod
    def drop_reply() -> Fault:
        """Runs the request, and closes the connection without answering."""
        return Fault(("DROP-REPLY",))

    @staticmethod
    def drop_publish() -> Fault:
        """Loses a published message."""
        return Fault(("DROP-PUBLISH",))

    @staticmethod
    def drop_script_publish() -> Fault:
        """Loses a message that a script publishes, as some proxies do."""
        return Fault(("DROP-SCRIPT-PUBLISH",))


@dataclass(frozen=True)
class LockEvent:
    """One thing that happened to a lock. Times are in seconds, from the start of the test."""

    event: str
    text: str
    key: str | None
    owner: str | None
    client: str | None
    thread: str | None
    location: str | None
    time: float
    lease: float | None
    node: int


@dataclass(frozen=True)
class Finding:
    """A misuse of a lock that the traffic proves or, if its severity is `hint`, only suggests."""

    kind: str
    severity: str
    key: str | None
    text: str
    remedy: str = field(repr=False)
    time: float
    node: int
    events: list[LockEvent] = field(repr=False)


def parse_event(fields: dict[str, Any]) -> LockEvent:
    return LockEvent(
        event=fields["event"],
        text=fields["text"],
        key=fields.get("key"),
        owner=fields.get("owner"),
        client=fields.get("client"),
        thread=fields.get("thread"),
        location=fields.get("location"),
        time=fields.get("time", 0) / 1000,
        lease=fields["lease"] / 1000 if "lease" in fields else None,
        node=fields["node"],
    )


def parse_finding(fields: dict[str, Any]) -> Finding:
    return Finding(
        kind=fields["kind"],
        severity=fields["severity"],
        key=fields.get("key"),
        text=fields["text"],
        remedy=fields["remedy"],
        time=fields["time"] / 1000,
        node=fields["node"],
        events=[parse_event(event) for event in fields["events"]],
    )
