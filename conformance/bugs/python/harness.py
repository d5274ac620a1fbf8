"""Runs a planted bug and its correct twin, and checks what the sandbox reports."""

import contextlib
import os

import pytest
import redis

URL = os.environ["REDIS_URL"]


def connect(**options):
    return redis.Redis.from_url(URL, **options)


def sandbox(command, *arguments):
    """Sends a SANDBOX command, on a connection that the application does not use."""
    with connect(protocol=3, decode_responses=True) as control:
        return control.execute_command(f"SANDBOX.{command}", *arguments)


def reset():
    """Empties the sandbox and stops its clock, so that a busy machine ends no lease."""
    sandbox("RESET")
    sandbox("CLOCK", "FREEZE")


def work(seconds):
    """Slow work: time passes, and leases that are renewed in the background are kept up."""
    sandbox("CLOCK", "ADVANCE", seconds * 1000, "RENEWING")


def pause(seconds):
    """A paused process: time passes, and nothing is renewed."""
    sandbox("CLOCK", "ADVANCE", seconds * 1000)


def bug(*findings, hint=None, raises=None):
    """Makes two tests of `program(client, fixed)`: the bug, and with `fixed` its correct twin.

    The bug must get exactly `findings`, get `hint`, and raise `raises`. The twin must do none of these.
    """

    def decorate(program):
        @pytest.mark.parametrize("fixed", [False, True], ids=["bug", "twin"])
        def test(fixed):
            reset()
            with connect(single_connection_client=True) as client:
                with pytest.raises(raises) if raises and not fixed else contextlib.nullcontext():
                    program(client, fixed)
                report = sandbox("FINDINGS", "ALL")

            def kinds(severity):
                return {entry["kind"] for entry in report if entry["severity"] == severity}

            texts = "\n".join(f"{entry['severity']} {entry['kind']}: {entry['text']}" for entry in report)
            assert kinds("finding") == (set() if fixed else set(findings)), texts
            if hint:
                assert (hint in kinds("hint")) != fixed, texts

        return test

    return decorate
