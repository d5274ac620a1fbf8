"""Tells the sandbox which thread and line ask for each of redis-py's locks."""

from __future__ import annotations

import asyncio
import functools
import importlib
import importlib.util
import inspect
import os
import sysconfig
import threading
from types import FrameType
from typing import Any

import pytest

from ._control import Control

STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


def report_callers(control: Control, patches: pytest.MonkeyPatch) -> None:
    """Wraps the method with which redis-py's locks make one attempt, until the patches are undone."""
    for lock_class in _lock_classes():
        patches.setattr(lock_class, "do_acquire", _reporting(lock_class.do_acquire, control))


@functools.cache
def _lock_classes() -> list[Any]:
    if importlib.util.find_spec("redis") is None:
        return []
    # redis.asyncio came in release 4.2.
    packages = ["redis", *(["redis.asyncio"] if importlib.util.find_spec("redis.asyncio") else [])]
    return [importlib.import_module(f"{package}.lock").Lock for package in packages]


def _reporting(do_acquire: Any, control: Control) -> Any:
    is_async = inspect.iscoroutinefunction(do_acquire)

    # The asynchronous lock awaits what this returns, so one wrapper serves both.
    def wrapper(lock: Any, token: str | bytes) -> Any:
        # A forked child inherits its parent's control streams, and must not use them.
        if not control.is_inherited:
            task = asyncio.current_task() if is_async else None
            thread = task.get_name() if task else threading.current_thread().name
            place = _application_line(inspect.currentframe())
            control.call("SANDBOX.ANNOTATE", "*", "OWNER", _text(token), "THREAD", thread, *place)
        return do_acquire(lock, token)

    return wrapper


def _application_line(frame: FrameType | None) -> list[str]:
    """The `AT` option for the nearest frame of the application, if there is one."""
    while frame:
        file = frame.f_code.co_filename
        if not _is_library(file, frame.f_globals.get("__name__", "")):
            return ["AT", f"{os.path.basename(file)}:{frame.f_lineno}"]
        frame = frame.f_back
    return []


def _is_library(file: str, module: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return is_installed or file.startswith((STANDARD_LIBRARY, "<")) or module.startswith(("redis.", __name__))


def _text(token: str | bytes) -> str:
    return token.decode(errors="replace") if isinstance(token, bytes) else token
