"""Plain `def` reconcilers, each call on a thread."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from shoal.kube.client import Client
from shoal.kube.subresources import ExecResult
from shoal.runtime.context.context import Context
from shoal.runtime.context.primary import Primary
from shoal.units import Duration, seconds

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _blocking(
    method: Callable[Concatenate[Context, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["BlockingContext", _P], _T]:
    def call(self: "BlockingContext", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return asyncio.run_coroutine_threadsafe(method(self._context, *args, **kwargs), self._loop).result()

    call.__doc__ = method.__doc__
    return call


def _of_client(verb: str) -> Callable[..., Any]:
    def call(self: "BlockingContext", /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.client, verb)(*args, **kwargs)

    call.__doc__ = getattr(Client, verb).__doc__
    return call


class BlockingContext:
    """The `Context` that a plain `def` gets. It has the same members, which you call without `await` or `async`."""

    def __init__(self, context: Context, loop: asyncio.AbstractEventLoop, interrupt: threading.Event) -> None:
        self.member: str = context.member
        self.epoch: int = context.epoch
        self.log: logging.Logger = context.log
        self.client: Any = BlockingClient(context.client, loop, interrupt)
        self.check: Callable[[], None] = context.check
        self._context = context
        self._loop = loop
        self._interrupt = interrupt

    @property
    def attempt(self) -> int:
        return self._context.attempt

    @property
    def last_spec(self) -> Any:
        return self._context.last_spec

    def sleep(self, duration: Duration) -> None:
        """Waits for `duration`, but raises `asyncio.CancelledError` as soon as this call is stopped."""
        if self._interrupt.wait(min(seconds(duration), threading.TIMEOUT_MAX)):
            raise asyncio.CancelledError

    apply = _blocking(Context.apply)
    prune = _blocking(Context.prune)
    put = _blocking(Context.put)
    set_status = _blocking(Context.set_status)
    set_condition = _blocking(Context.set_condition)
    patch = _blocking(Context.patch)
    event = _blocking(Context.event)
    installed = _blocking(Context.installed)
    get: Callable[..., Any] = _blocking(Context.get)
    list: Callable[..., Any] = _blocking(Context.list)
    lookup: Callable[..., Any] = _blocking(Context.lookup)
    children: Callable[..., Any] = _blocking(Context.children)
    delete = _blocking(Context.delete)
    scale = _blocking(Context.scale)
    evict = _blocking(Context.evict)
    token = _blocking(Context.token)
    logs = _blocking(Context.logs)
    follow_logs: Callable[..., Iterator[str]] = _of_client("follow_logs")
    exec: Callable[..., ExecResult] = _of_client("exec")
    port_forward: Callable[..., AbstractContextManager[tuple[str, int]]] = _of_client("port_forward")


class BlockingClient:
    """`Client` for a thread: no `await`, `async for` or `async with`."""

    def __init__(
        self, client: Client, loop: asyncio.AbstractEventLoop, interrupt: threading.Event | None = None
    ) -> None:
        self._client = client
        self._loop = loop
        self._interrupt = interrupt

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)
        if not inspect.iscoroutinefunction(found):
            return found
        return lambda *args, **kwargs: self._run(found(*args, **kwargs))

    def follow_logs(self, *args: Any, **kwargs: Any) -> Iterator[str]:
        lines = self._client.follow_logs(*args, **kwargs)
        try:
            while (line := self._run(anext(lines, None), self._interrupt)) is not None:
                yield line
        finally:
            self._run(lines.aclose())

    @contextmanager
    def port_forward(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, int]]:
        forward = self._client.port_forward(*args, **kwargs)
        address = self._run(forward.__aenter__())
        with ExitStack() as stack:
            stack.push(lambda *error: self._run(forward.__aexit__(*error)))
            yield address

    def exec(self, *args: Any, **kwargs: Any) -> ExecResult:
        return self._run(self._client.exec(*args, **kwargs), self._interrupt)

    def _run(self, work: Awaitable[_T], interrupt: threading.Event | None = None) -> _T:
        """A stream may be silent for ever, so waiting for one ends with `interrupt`."""

        async def awaited() -> _T:
            task = asyncio.ensure_future(work)
            while interrupt and not task.done():
                await asyncio.wait([task], timeout=0.5)
                if interrupt.is_set():
                    task.cancel()
            return await task

        try:
            return asyncio.run_coroutine_threadsafe(awaited(), self._loop).result()
        except CancelledError:
            raise asyncio.CancelledError from None


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call_in_thread(
    executor: Executor, function: Callable[..., Any], obj: object, primary: Primary
) -> Any:
    loop = asyncio.get_running_loop()
    primary.interrupt = threading.Event()
    context = BlockingContext(Context(primary), loop, primary.interrupt)
    result, error = await loop.run_in_executor(
        executor, contextvars.copy_context().run, _call, function, obj, context
    )
    if error is not None:
        raise error
    return result


def _call(
    function: Callable[..., Any], obj: object, context: BlockingContext
) -> tuple[Any, BaseException | None]:
    # The error is returned, since a future cannot carry StopIteration or SystemExit safely.
    try:
        return function(obj, context), None
    except BaseException as error:
        return None, error
