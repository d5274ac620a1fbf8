"""The pytest plugin: the `leasehold` and `leasehold_url` fixtures, the marker and `--leasehold`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import pytest
from _pytest.runner import runtestprotocol

from ._callers import report_callers
from ._sandbox import Leasehold
from ._sandboxes import Options, Sandboxes, export

SANDBOXES = pytest.StashKey[Sandboxes]()
#: Which run of an explored test is under way: "first-run" or a trial's id.
RUN = pytest.StashKey[str]()
#: The message about the findings of a test's latest run. It is None if the run had no findings, and absent if
#: the run was not checked.
FAILURE = pytest.StashKey["str | None"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--leasehold",
        action="store_true",
        help="set REDIS_URL to a sandbox before anything is imported, and check the locks of every test",
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    """This wraps the hook in which pytest-django and conftest.py import the application's settings."""
    if early_config.known_args_namespace.leasehold:
        patches = pytest.MonkeyPatch()
        early_config.add_cleanup(patches.undo)
        export(Leasehold(_sandboxes(early_config).get(Options())), patches)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "leasehold(nodes=1, cluster=False, sentinel=False, password=None, ignore=(), explore=False): "
        "run the test beside a sandbox with these options, and fail it if it misuses a lock",
    )


@pytest.fixture(scope="session")
def leasehold_url(pytestconfig: pytest.Config) -> str:
    """The URL of the sandbox with the default options, for fixtures that outlive a test."""
    return Leasehold(_sandboxes(pytestconfig).get(Options())).url


@pytest.fixture
def leasehold(_leasehold_test: Leasehold | None) -> Leasehold:
    """A clean sandbox. The test fails if it misuses a lock there."""
    if _leasehold_test is None:
        pytest.fail("a test that gets `leasehold` from getfixturevalue needs the `leasehold` marker")
    return _leasehold_test


@pytest.fixture(autouse=True)
def _leasehold_test(request: pytest.FixtureRequest) -> Iterator[Leasehold | None]:
    """As an autouse fixture, this is set up before the test's other fixtures and torn down after them."""
    item = request.node
    if not _uses_sandbox(item):
        yield None
        return
    options, sandboxes = Options.of(item), _sandboxes(item.config)
    control = sandboxes.get(options)
    server = Leasehold(control)
    control.call(
        "TEST.BEGIN", sandboxes.set_up_of(control), *([item.stash[RUN]] if RUN in item.stash else [])
    )
    for glob in [options.ignore] if isinstance(options.ignore, str) else options.ignore:
        server.ignore(glob)
    with pytest.MonkeyPatch.context() as patches:
        export(server, patches)
        report_callers(control, patches)
        patches.setattr(sandboxes, "is_in_test", True)
        yield server
    verdict = control.call("TEST.END", str(item.config.rootpath / "build" / "leasehold"), item.nodeid)
    if warning := verdict.get("skipped") or verdict.get("notice"):
        item.warn(pytest.PytestWarning(warning))
    item.stash[FAILURE] = verdict["failure"]
    if verdict["failure"]:
        pytest.fail(verdict["failure"], pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Iterator[None]:
    if request.scope == "function":
        yield
    else:
        with _sandboxes(request.config).keeping_data(request):
            yield


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    """Holds back a test's reports until its fixtures have ended, since only then are its findings known."""
    if not _uses_sandbox(item):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    explores = any(marker.kwargs.get("explore") for marker in item.iter_markers("leasehold"))
    for report in _explore(item, nextitem) if explores else _run(item, nextitem):
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def _run(item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
    """Runs the test, and turns its findings from an error in the teardown into a failure of the test."""
    if FAILURE in item.stash:
        del item.stash[FAILURE]
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    # The reports are of the set-up, the call and the teardown. There is no call unless the set-up passed.
    failure, test, teardown = item.stash.get(FAILURE, None), reports[-2], reports[-1]
    if failure and teardown.longreprtext.strip() == failure.strip():
        if test.passed:
            test.outcome, test.longrepr = "failed", teardown.longrepr
        elif add_section := getattr(test.longrepr, "addsection", None):
            add_section("leasehold", failure)
        else:
            # A skipped test has no traceback to add to, so the findings stay an error of the teardown.
            return reports
        teardown.outcome, teardown.longrepr = "passed", None
    return reports


def _explore(item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
    """Runs the test as written and then for each trial. A trial counts only if it has a finding."""
    # After a run, pytest tears down the fixtures that the next item does not share. Passing the test's parent
    # as the next item keeps the fixtures of wider scopes between runs. They are torn down at the end.
    parent = cast(pytest.Item, item.parent)
    item.stash[RUN] = "first-run"
    reports = _run(item, parent)
    if all(report.passed for report in reports):
        failures = []
        for trial in _sandboxes(item.config).get(Options.of(item)).call("TEST.TRIALS"):
            item.stash[RUN] = trial
            set_up = _run(item, parent)[0]
            failures.append(item.stash.get(FAILURE, f"The trial {trial} did not run: {set_up.longreprtext}"))
        if any(failures):
            reports[-2].outcome, reports[-2].longrepr = "failed", "\n\n".join(filter(None, failures))
    teardown = pytest.CallInfo.from_call(
        lambda: item.session._setupstate.teardown_exact(nextitem), "teardown"
    )
    if teardown.excinfo:
        reports[-1] = item.ihook.pytest_runtest_makereport(item=item, call=teardown)
    return reports


def _uses_sandbox(item: pytest.Item) -> bool:
    fixtures = getattr(item, "fixturenames", ())
    is_asked_for = "leasehold" in fixtures or "leasehold_url" in fixtures
    return bool(is_asked_for or item.get_closest_marker("leasehold") or item.config.getoption("leasehold"))


def _sandboxes(config: pytest.Config) -> Sandboxes:
    if SANDBOXES not in config.stash:
        config.stash[SANDBOXES] = Sandboxes()
        config.add_cleanup(config.stash[SANDBOXES].close)
    return config.stash[SANDBOXES]
