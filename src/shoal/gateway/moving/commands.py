"""The three commands, from their flags to their outcome."""

import os
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shoal.errors import InputError
from shoal.gateway.following.switching import Location, NoGateway
from shoal.gateway.moving import forward
from shoal.gateway.moving.operation import Invocation, Operation, Outcome, connected
from shoal.gateway.moving.record import Folder, Options, Record

_EVERY_CLUSTERS = ("default", "kube-system", "kube-public", "kube-node-lease")


@dataclass(frozen=True)
class Request:
    namespace: str
    directory: Path | None
    kubeconfig: str | None
    execute: bool
    say: Callable[[str], None]


async def start_move(
    request: Request,
    source: str,
    target: str,
    options: Options,
    locate: Callable[[], Awaitable[list[Location]]],
    relocate: bool,
) -> Outcome:
    """Begins a move, or goes on with the one in the directory. That keeps its gateways, unless `relocate`."""
    if request.namespace in _EVERY_CLUSTERS:
        raise InputError(f"{request.namespace} cannot move: every cluster needs its own")
    if not source or not target or source == target:
        raise InputError("--from and --to must name two different contexts")
    if unknown := options.api_servers.keys() - {source, target}:
        raise InputError(f"--api-server: {min(unknown)} is neither --from nor --to")
    with _opened(request, create=True) as (invocation, record):
        obstacles = []
        if record is None or record.is_over:
            record = Record(id=uuid.uuid4().hex, namespace=request.namespace, source=source, target=target)
        elif (record.source, record.target) != (source, target):
            raise InputError(
                f"{invocation.directory} holds a move from {record.source} to {record.target}, which is "
                f"{record.phase}: undo it or clean it up first, or choose another --dir"
            )
        if relocate or not record.claimed:
            try:
                record.gateways = await locate()
            except NoGateway as error:
                if record.claimed:
                    raise
                obstacles.append(str(error))
        record.options = record.options.joined(options)
        _use_kubeconfig(record, request)
        async with connected(invocation, record) as operation:
            await _check_skip(operation, options.skip)
            return await forward.move(operation, obstacles)


async def follow_up(
    request: Request, options: Options, work: Callable[[Operation], Awaitable[Outcome]]
) -> Outcome:
    """Runs `work` on the move in the directory."""
    with _opened(request, create=False) as (invocation, record):
        if record is None:
            raise InputError(
                f"there is no move of {request.namespace} in {invocation.directory}: give the --dir that it was given"
            )
        record.options = record.options.joined(options)
        _use_kubeconfig(record, request)
        async with connected(invocation, record) as operation:
            return await work(operation)


async def _check_skip(operation: Operation, skip: list[str]) -> None:
    if not skip or operation.down:
        return
    known = set()
    for side in operation.sides:
        kinds, silent = await side.client.discovery.deletable()
        known |= silent | {name for kind in kinds if kind.namespaced for name in (str(kind), kind.group)}
    if unknown := set(skip) - known:
        raise InputError(
            f"--skip: neither cluster has {min(unknown)!r}. Name a kind by its plural and group, as in "
            "deployments.apps, or name a group"
        )


def _use_kubeconfig(record: Record, request: Request) -> None:
    if request.kubeconfig:
        record.kubeconfig = str(Path(request.kubeconfig).absolute())


@contextmanager
def _opened(request: Request, create: bool) -> Iterator[tuple[Invocation, Record | None]]:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser())
    directory, chosen = (
        request.directory or state / "shoal" / "moves" / request.namespace,
        bool(request.directory),
    )
    if not (Folder.exists(directory) or (create and request.execute)):
        yield Invocation(directory, chosen, request.say), None
        return
    with Folder.opened(directory, create=True) as folder:
        record = folder.read()
        if record and record.namespace != request.namespace:
            raise InputError(f"{directory} holds a move of {record.namespace}: choose another --dir")
        yield Invocation(directory, chosen, request.say, folder if request.execute else None), record
