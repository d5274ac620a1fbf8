"""Runs a user's project, and checks its test report.

A test whose name has "bug" must fail, with the kind of finding that its name goes on to give. All others must
pass. In Java and Python, the finding must name a line that has the comment "takes the lock".
"""

import os
import re
import shutil
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]
VERSION = re.findall(r'^version = "(.+)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0]


def letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = ""
        path = os.environ["PATH"].split(os.pathsep)
        without_rust = [
            it for it in path if not any(shutil.which(x, path=it) for x in ("cargo", "leasehold"))
        ]
        self.environment = {name: it for name, it in os.environ.items() if not name.startswith("LEASEHOLD_")}
        self.environment["PATH"] = os.pathsep.join(without_rust)

    def run(self, *command: str | Path, status: int = 0, **variables: str) -> None:
        environment = {**self.environment, **variables}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        self.output = done.stdout.decode(errors="replace")
        assert done.returncode == status, self.output

    def check_report(self, pattern: str, *, bugs: int, correct: int, timelines: str = "build") -> None:
        """Checks the reports in JUnit's XML that match `pattern`, and deletes them.

        `bugs` and `correct` are how many tests must fail and pass. The runs of a repeated test count as one
        test. `timelines` is the folder under which the failed tests must have written their timelines.
        """
        failures: dict[tuple[str, str], str] = defaultdict(str)
        for report in self.folder.glob(pattern):
            for case in ElementTree.parse(report).iter("testcase"):
                name = re.split(r"[(\[]", case.attrib["name"])[0]
                problems = [*case.iter("failure"), *case.iter("error"), *case.iter("skipped")]
                text = "".join(f"{it.get('message')}\n{it.text}\n" for it in problems)
                failures[case.attrib["classname"], name] += text
            report.unlink()
        for (_, name), failure in failures.items():
            if "bug" in name:
                self._check_finding(name, failure, timelines)
            else:
                assert not failure, f"{name} failed: {failure}"
        found = sum("bug" in name for _, name in failures)
        assert (found, len(failures) - found) == (bugs, correct), f"{list(failures)}\n{self.output}"

    def _check_finding(self, name: str, failure: str, timelines: str) -> None:
        findings = re.findall(r"([a-z]+(?:-[a-z]+)+): (.*\n(?:.+\n)*?)\s*Fix: ", failure)
        texts = [text for kind, text in findings if letters(kind) in letters(name)]
        assert texts, f"{name} did not fail with its finding: {failure}"
        timeline = Path(re.findall(r"Timeline: (.*?\.html)", failure)[0])
        assert timeline.parent == self.folder / timelines / "leasehold"
        assert "<html" in timeline.read_text()
        if not (self.folder / "package.json").exists():
            places = re.findall(r"(\w+\.(?:java|py)):(\d+)", texts[0])
            lines = [next(self.folder.rglob(file)).read_text().splitlines()[int(n) - 1] for file, n in places]
            assert any("takes the lock" in line for line in lines), f"{name} names no such line: {texts[0]}"

    def dying_binary(self, real_binary: str) -> str:
        """Writes a stand-in for leasehold that gets ready, and then ends partway through its first reply."""
        path = self.folder / "dying-leasehold"
        path.write_text(
            f"""#!/bin/sh
            unset LEASEHOLD_BINARY
            {real_binary} "$@" </dev/null | head -n 1
            read -r request
            printf '{{"id":'
            """
        )
        path.chmod(0o755)
        return str(path)

    def check_killed_runner(self, *command: str | Path) -> None:
        """Kills the command once its test prints "running", and checks that the test's sandbox ends too."""
        with subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE
        ) as runner:
            assert any(b"running" in line for line in runner.stdout or ())
            tasks = Path(f"/proc/{runner.pid}/task").glob("*/children")
            (sandbox,) = [Path("/proc", pid) for task in tasks for pid in task.read_text().split()]
            assert (sandbox / "comm").read_text() == "leasehold\n"
            runner.kill()
        give_up = time.monotonic() + 30
        # A process's `exe` link goes as soon as it ends, while its folder stays until it is reaped.
        while (sandbox / "exe").exists():
            assert time.monotonic() < give_up, "the sandbox has outlived its runner"
            time.sleep(0.01)
