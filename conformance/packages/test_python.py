import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def project(build, new_project):
    """A new environment, which has the wheel and borrows pytest and redis-py from the current one."""
    project = new_project("python")
    project.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
    (site,) = project.folder.glob(".venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    project.run(".venv/bin/python", "-m", "pip", "install", "--no-index", *build("python").glob("*.whl"))
    return project


PYTEST = [".venv/bin/python", "-m", "pytest", "--junitxml=report.xml"]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_bug_fails_its_own_test(project, workers):
    project.run(*PYTEST, f"--numprocesses={workers}", status=1)
    assert " 3 failed, 15 passed" in project.output
    assert "error" not in project.output.splitlines()[-1]
    project.check_report("report.xml", bugs=3, correct=10)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_option_checks_an_existing_suite(project, workers):
    project.run(*PYTEST, f"--numprocesses={workers}", "--leasehold", "existing_suite.py", status=1)
    project.check_report("report.xml", bugs=1, correct=1)


def test_a_modules_data_ends_with_it_even_if_a_session_fixture_began_meanwhile(project):
    project.run(*PYTEST, "overlapping/first_module.py", "overlapping/second_module.py")
    assert " 3 passed" in project.output


def test_the_sandbox_ends_with_a_killed_runner(project):
    test = "import time\ndef test(leasehold):\n    print('running', flush=True)\n    time.sleep(60)\n"
    (project.folder / "hangs.py").write_text(test)
    project.check_killed_runner(*PYTEST, "-s", "hangs.py")


def test_a_sandbox_that_dies_during_a_reply_fails_the_test(project):
    (project.folder / "dies.py").write_text("def test(leasehold):\n    pass\n")
    binary = project.dying_binary(".venv/bin/leasehold")
    project.run(*PYTEST, "--timeout=60", "dies.py", status=1, LEASEHOLD_BINARY=binary)
    assert "the sandbox's process has ended" in project.output


def test_the_wheel_has_the_command_and_the_types(project):
    project.run(".venv/bin/leasehold", "--version")
    assert list(project.folder.glob(".venv/lib/*/site-packages/leasehold/py.typed"))
