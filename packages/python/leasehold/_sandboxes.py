"""The sandboxes of one pytest process. Each xdist worker is such a process, and runs one test at a time.

A wider fixture is one whose scope is wider than a function, such as a module. A set-up is a saved copy of a
sandbox's data, from which tests can start.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from ._control import Control
from ._sandbox import Leasehold

#: The id of the set-up that has no data.
EMPTY = 0


@dataclass(frozen=True)
class Options:
    """The arguments of the `leasehold` marker."""

    nodes: int = 1
    cluster: bool = False
    sentinel: bool = False
    password: str | None = None
    ignore: str | list[str] | tuple[str, ...] = ()
    explore: bool = False

    def arguments(self) -> tuple[str, ...]:
        """The options for the command line. Tests with equal ones use the same process."""
        flags = {
            f"--nodes={self.nodes}": self.nodes != 1,
            "--cluster": self.cluster,
            "--sentinel": self.sentinel,
            f"--password={self.password}": bool(self.password),
        }
        return tuple(flag for flag, is_set in flags.items() if is_set)

    @staticmethod
    def of(item: pytest.Item) -> Options:
        """The options of all the test's markers. The nearest marker takes precedence."""
        markers = reversed(list(item.iter_markers("leasehold")))
        return Options(**{name: value for marker in markers for name, value in marker.kwargs.items()})


class Sandboxes:
    def __init__(self) -> None:
        self._running: dict[tuple[str, ...], Control] = {}
        #: The ids of the shared sandbox's set-ups, oldest first: one for each wider fixture that is active.
        #: Each includes the data of those before it.
        self._set_ups: dict[pytest.FixtureRequest, int] = {}
        self.is_in_test = False

    def get(self, options: Options) -> Control:
        arguments = options.arguments()
        if arguments not in self._running:
            self._running[arguments] = Control(arguments)
        return self._running[arguments]

    @property
    def shared(self) -> Control | None:
        """The sandbox with the default options, which wider fixtures can reach, if it has started."""
        return self._running.get(Options().arguments())

    def set_up_of(self, control: Control) -> int:
        """The id of the set-up that a test in this sandbox starts from."""
        return [EMPTY, *self._set_ups.values()][-1] if control is self.shared else EMPTY

    @contextmanager
    def keeping_data(self, request: pytest.FixtureRequest) -> Iterator[None]:
        """Makes tests start from the data that a wider fixture writes, until that fixture is torn down."""
        shared = self.shared
        if shared is None or self.is_in_test:
            yield
            return
        shared.call("TEST.BEGIN", self.set_up_of(shared))
        yield
        self._set_ups[request] = shared.call("TEST.SAVE")
        request.addfinalizer(lambda: self._drop_data(shared, request))

    def _drop_data(self, shared: Control, ended: pytest.FixtureRequest) -> None:
        """Removes a fixture's set-up, and takes its data out of the later ones.

        There are later ones if, say, a session's fixture was first needed partway through a module.
        """
        requests = list(self._set_ups)
        position = requests.index(ended)
        new_base = [EMPTY, *self._set_ups.values()][position]
        old_base = self._set_ups.pop(ended)
        for later in requests[position + 1 :]:
            self._set_ups[later] = shared.call("TEST.REBASE", self._set_ups[later], old_base, new_base)

    def close(self) -> None:
        for control in self._running.values():
            control.close()


def export(server: Leasehold, patches: pytest.MonkeyPatch) -> None:
    """Sets the variables that `leasehold sandbox` sets for its command."""
    patches.setenv("REDIS_URL", server.url)
    patches.setenv("REDIS_URLS", ",".join(server.urls))
