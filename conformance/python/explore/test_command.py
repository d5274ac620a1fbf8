"""Runs `leasehold explore` itself on each case of the program that EXPLORED names.

With no argument, the program lists its cases, each with the kind of finding that it gets or with `none`.
With a case's name it runs that case, and with `fixed` after the name it runs the case's correct twin.
"""

import os
import re
import shlex
import subprocess

import pytest

PROGRAM = shlex.split(os.environ["EXPLORED"])
REPEATS = int(os.environ.get("REPEATS", "1"))


def cases():
    for line in subprocess.check_output(PROGRAM, text=True).splitlines():
        name, finding = line.split()
        yield pytest.param([name], set() if finding == "none" else {finding}, id=name)
        if finding != "none":
            yield pytest.param([name, "fixed"], set(), id=f"{name}-twin")


@pytest.mark.parametrize(("arguments", "findings"), list(cases()))
def test_case(arguments, findings):
    # --wait is how long the rival keeps the lock. A bug must still meet the rival on a slow machine, so it
    # gets a long time. Some correct programs wait until the rival leaves, so they get a short time.
    wait = "60s" if findings else "1s"
    command = [os.environ["LEASEHOLD_SERVER"], "explore", "--wait", wait, "--", *PROGRAM, *arguments]
    for _ in range(REPEATS):
        run = subprocess.run(command, capture_output=True, text=True)
        report = run.stderr + run.stdout
        assert set(re.findall(r'^([a-z-]+) on "', run.stdout, re.MULTILINE)) == findings, report
        assert run.returncode == int(bool(findings)), report
        assert not re.search("not reached|timed out", run.stderr), report
