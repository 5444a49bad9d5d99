"""Waiting for a condition instead of for a fixed time.

`eventually` tries a condition again if it is falsy or raises AssertionError. Other exceptions fail at once.
"""

import asyncio
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


def eventually(condition: Callable[[], T], timeout: float = 30, *, interval: float | None = None) -> T:
    """Calls `condition()` until it returns something true, and returns that. It fails after `timeout` seconds.

    An `AssertionError` means "not yet", and any other exception fails at once. `interval` fixes the seconds between
    calls.
    """
    __tracebackhide__ = True
    last: object
    began = time.monotonic()
    while True:
        try:
            last = value = condition()
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError("an async condition needs async_eventually")
            if value:
                return value
        except AssertionError as error:
            last = error
        if time.monotonic() >= began + timeout:
            raise _timed_out(condition, timeout, last)
        time.sleep(pause(began, interval))


async def async_eventually(
    condition: Callable[[], T | Awaitable[T]], timeout: float = 30, *, interval: float | None = None
) -> T:
    """The first truthy value of `condition()`, which is awaited if it is awaitable."""
    __tracebackhide__ = True
    last: Any = "nothing: the first call never returned"
    began = time.monotonic()
    try:
        async with asyncio.timeout(timeout) as limit:
            while True:
                try:
                    value = condition()
                    last = await value if inspect.isawaitable(value) else value
                    if last:
                        return cast(T, last)
                except AssertionError as error:
                    last = error
                await asyncio.sleep(pause(began, interval))
    except TimeoutError:
        if not limit.expired():
            raise
    raise _timed_out(condition, timeout, last)


async def wait_until(condition: Callable[[], object], seconds: float = math.inf) -> bool:
    """Whether the condition came true in time. Unlike `eventually`, it does not raise on a timeout."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(0.05)
    return True


def source_of(function: Callable[..., object]) -> str:
    try:
        return " ".join(inspect.getsource(function).split())[:300]
    except (OSError, TypeError):
        return repr(function)


def pause(began: float, interval: float | None = None) -> float:
    """Seconds until the next poll. The default grows with the wait, as polls take CPU from the work."""
    return min(max(0.05, (time.monotonic() - began) / 10), 0.25) if interval is None else interval


def _timed_out(condition: Callable[[], object], timeout: float, last: object) -> AssertionError:
    return AssertionError(
        f"still not true after {timeout:g} s: {source_of(condition)}\nlast result: {last!r}"
    )
