import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from projects import ROOT, Project


def pytest_addoption(parser):
    parser.addoption("--release", action="store_true", help="run the slow rest of the matrix too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("release"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("release")])
        items[:] = [item for item in items if not item.get_closest_marker("release")]


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """The binary under test, without the debug information that every package would have to compress."""
    stripped = tmp_path_factory.mktemp("bin") / "leasehold"
    subprocess.run(["strip", "-o", stripped, os.environ["LEASEHOLD_SERVER"]], check=True)
    return stripped


@pytest.fixture(scope="session")
def build(binary, tmp_path_factory):
    """Builds one package, and returns the folder that has it."""

    def build(package):
        dist = tmp_path_factory.mktemp("dist")
        command = [sys.executable, ROOT / "packages/build", package, f"--binary={binary}", f"--out={dist}"]
        subprocess.run(command, check=True, env={**os.environ, "MAVEN_OPTS": os.environ["JAVA_FLAGS"]})
        return dist

    return build


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    """Copies one of the folders beside this file to a new project outside the checkout."""

    def new_project(kind):
        folder = tmp_path_factory.mktemp(kind) / "my shop"
        shutil.copytree(Path(__file__).parent / kind, folder, ignore=shutil.ignore_patterns("node_modules"))
        return Project(folder)

    return new_project


# The projects' own tests run only in their copies.
collect_ignore = ["python"]
