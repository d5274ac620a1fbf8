"""Checks that docs/explorer.md shows what the explorer prints for its example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PAGE = (HERE / "../../../docs/explorer.md").read_text()


@pytest.mark.parametrize(("program", "status"), [("bill.py", 1), ("bill_fixed.py", 0)])
def test_the_page_has_the_program_and_its_report(program, status):
    assert (HERE / program).read_text().split("\n\n")[-1] in PAGE
    command = [os.environ["LEASEHOLD_SERVER"], "explore", "--", sys.executable, HERE / program]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == status, run.stderr
    # Two lines differ from run to run: Detail has times and tokens, and Replay has paths.
    lines = [line for line in run.stdout.splitlines() if not re.match("  (Detail|Replay):", line)]
    assert any(lines)
    assert [line for line in lines if line not in PAGE] == []
