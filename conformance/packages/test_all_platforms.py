"""The packages in $DIST, which carry every platform's binary. The Windows packages are run under Wine."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from platforms import WINDOWS, is_listening, running, wait_until, windows_tool
from projects import VERSION, Project

#: For each platform, wheel tags that pip accepts there.
WHEEL_TAGS = {
    "linux-x64": ["manylinux2014_x86_64", "musllinux_1_1_x86_64"],
    "linux-arm64": ["manylinux2014_aarch64", "musllinux_1_1_aarch64"],
    "darwin-x64": ["macosx_14_0_x86_64"],
    "darwin-arm64": ["macosx_14_0_arm64"],
    WINDOWS: ["win_amd64"],
}
JAR = f"maven/dev/leasehold/leasehold-junit/{VERSION}/leasehold-junit-{VERSION}.jar"


@pytest.fixture(scope="module")
def dist():
    return Path(os.environ["DIST"])


@pytest.mark.parametrize("platform", WHEEL_TAGS)
def test_each_package_has_the_platforms_binary(dist, platform, tmp_path):
    (binary,) = (dist / "bin" / platform).glob("leasehold*")
    content = binary.read_bytes()
    assert zipfile.ZipFile(dist / JAR).read(f"dev/leasehold/bin/{platform}/{binary.name}") == content

    with tarfile.open(dist / f"leasehold-{platform}-{VERSION}.tgz") as tarball:
        manifest = json.load(tarball.extractfile("package/package.json"))
        assert manifest["os"] + manifest["cpu"] == platform.split("-")
        assert tarball.extractfile(f"package/{binary.name}").read() == content

    for tag in WHEEL_TAGS[platform]:
        options = ["--no-index", f"--find-links={dist}", f"--platform={tag}", "--only-binary=:all:"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, *options, f"--target={tmp_path / tag}", "leasehold"], check=True)
        assert (tmp_path / tag / "bin" / binary.name).read_bytes() == content


#: Runs a command with Windows's own pipes, since Node cannot use those of Linux under Wine. If the command
#: prints "running on", this waits for a line of input and then kills it.
RELAY = """
import subprocess, sys
pipe = subprocess.PIPE
runner = subprocess.Popen(sys.argv[1:], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)
for line in runner.stdout:
    sys.stdout.buffer.write(line)
    sys.stdout.flush()
    if b"running on" in line:
        input()
        runner.kill()
sys.exit(runner.wait())
"""


def on_windows(*command):
    return ["wine", windows_tool("python.exe"), "-c", RELAY, *command]


class WindowsProject(Project):
    def run(self, *command, status=0, **variables):
        super().run(*on_windows(*command), status=status, **variables)

    def _check_finding(self, name, failure, timelines):
        failure = re.sub(r"Timeline: Z:(.*)", lambda it: "Timeline: " + it[1].replace("\\", "/"), failure)
        super()._check_finding(name, failure, timelines)

    def check_killed_runner(self, *command):
        """The command prints "running on PORT" and hangs. Its sandbox must end when it is killed."""
        with running(*on_windows(*command), folder=self.folder) as relay:
            port = int(next(it for line in relay.stdout for it in re.findall(r"running on (\d+)", line)))
            assert is_listening(port)
            print(file=relay.stdin, flush=True)
            wait_until(lambda: not is_listening(port), "the sandbox has outlived its runner")


def test_pytest_on_windows(dist, new_project):
    project = WindowsProject(new_project("python").folder)
    project.run(windows_tool("python.exe"), "-m", "venv", "--without-pip", "--system-site-packages", "venv")
    # redis-py sets the keepalive options that Python has, and Wine 8 refuses them.
    without_keepalive = "import socket; del socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT"
    (project.folder / "venv/Lib/site-packages/sitecustomize.py").write_text(without_keepalive)
    python = project.folder / "venv/Scripts/python.exe"
    project.run(python, "-m", "pip", "install", "--no-index", f"--find-links={dist}", "leasehold")
    project.run(python, "-m", "pytest", "--junitxml=report.xml", status=1)
    project.check_report("report.xml", bugs=3, correct=10)
    hangs = "print('running on', leasehold.port, flush=True); __import__('time').sleep(300)"
    (project.folder / "hangs.py").write_text(f"def test(leasehold): {hangs}\n")
    project.check_killed_runner(python, "-m", "pytest", "-s", "hangs.py")


def test_node_on_windows(dist, new_project):
    installer = new_project("node")
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline", "--force"]
    tarballs = [dist / f"leasehold-{name}{VERSION}.tgz" for name in ("", f"{WINDOWS}-")]
    installer.run("npm", "install", *options, *tarballs)
    project, node = WindowsProject(installer.folder), windows_tool("node.exe")
    reporter = ["--test-reporter=junit", "--test-reporter-destination=junit.xml"]
    project.run(node, "--test", *reporter, "node.test.mjs", status=1)
    project.check_report("junit.xml", bugs=3, correct=7)
    hangs = "(it) => { console.log('running on ' + it.port); setTimeout(() => {}, 3e5) }"
    project.check_killed_runner(node, "-e", f"require('leasehold').sandbox().then({hangs})")


def test_junit_on_windows(dist, new_project):
    compiler = new_project("junit")
    (compiler.folder / "pom.xml").unlink()
    hangs = 'System.out.println("running on " + it.port()); Thread.sleep(300_000);'
    annotations = "@dev.leasehold.LeaseholdTest @org.junit.jupiter.api.Test"
    test = f"{annotations} void hangs(dev.leasehold.Leasehold it) throws Exception {{ {hangs} }}"
    (compiler.folder / "plain/Hangs.java").write_text(f"class Hangs {{ {test} }}")
    (compiler.folder / "jars").mkdir()
    for jar in [dist / JAR, *os.environ["REDISSON_JARS"].split(os.pathsep)]:
        shutil.copy(jar, compiler.folder / "jars")
    options = ["-proc:none", "-encoding", "UTF-8", "-d", "classes", "-cp", "jars/*"]
    compiler.run("javac", *options, *compiler.folder.glob("plain/*.java"))
    project = WindowsProject(compiler.folder)
    java = [windows_tool("Library/lib/jvm/bin/java.exe"), *os.environ["JAVA_FLAGS"].split()]
    launcher = [*java, "-cp", "classes;jars/*", "org.junit.platform.console.ConsoleLauncher", "execute"]
    project.run(*launcher, "--select-package=shop", "--reports-dir=reports", status=1)
    project.check_report("reports/TEST-junit-jupiter.xml", bugs=3, correct=11)
    project.check_killed_runner(*launcher, "--select-class=Hangs")
