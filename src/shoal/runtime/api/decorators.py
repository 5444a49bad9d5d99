"""The decorators behind an operator's methods. Each checks its options, and records the function."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, TypeVar

from shoal.errors import InputError
from shoal.kube.selectors import labels_text
from shoal.runtime.api.arguments import (
    each_as,
    name_of,
    one_of,
    plain_def,
    refuse_bare,
    several,
    split_subresource,
    takes,
)
from shoal.runtime.api.declarations import (
    Declaration,
    Declared,
    Handler,
    OnFailure,
    Operation,
    Owns,
    Uses,
    Watch,
)
from shoal.runtime.api.kinds import Kind, check_kind
from shoal.units import Duration, seconds

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Scope(TypedDict, total=False):
    """The options that reconcilers, timers and daemons all take."""

    owns: Iterable[Kind | Owns]
    watches: Iterable[Watch]
    uses: Iterable[Kind | Uses]
    labels: str | Mapping[str, str] | None
    fields: str
    only: Callable[[Any], object] | None


class HandlerOptions(TypedDict, total=False):
    name: str
    operations: Iterable[Operation]
    labels: str | Mapping[str, str]
    match: str
    uses: Iterable[Kind | Uses]
    on_failure: OnFailure
    timeout: Duration


def controller_decorator(
    declared: Declared,
    decorator: str,
    kind: Kind,
    name: str | None,
    concurrency: int | None,
    timeout: Duration | None,
    scope: Scope,
    **particular: Any,
) -> Callable[[_Function], _Function]:
    refuse_bare(decorator, kind)
    if unknown := sorted(scope.keys() - Scope.__annotations__.keys()):
        raise InputError(f"@operator.{decorator} has no option {unknown[0]}")
    if concurrency is not None and concurrency < 1:
        raise InputError(f"concurrency must be at least 1, not {concurrency}")
    limit = None if timeout is None else seconds(timeout)
    if limit is not None and limit <= 0:
        raise InputError(f"timeout must be more than 0, not {limit:g}s: for no limit, leave it out")

    def register(function: _Function) -> _Function:
        only = scope.get("only")
        declaration = Declaration(
            name=name_of(name, function),
            kind=check_kind(kind),
            reconcile=takes(function, "the object", "a shoal.Context"),
            owns=each_as(Owns, scope.get("owns", ())),
            watches=each_as(Watch, scope.get("watches", ())),
            uses=each_as(Uses, scope.get("uses", ())),
            labels=labels_text(scope.get("labels")),
            fields=scope.get("fields", ""),
            only=only and plain_def("only", only, "an object"),
            concurrency=concurrency,
            timeout=limit,
            **particular,
        )
        for watch in declaration.watches:
            if watch.transform:
                plain_def("transform", watch.transform, "an object")
            if watch.on_change:
                plain_def("on_change", watch.on_change, "the old object", "the new one")
        add_controller(declared, declaration)
        return function

    return register


def handler_decorator(
    declared: Declared, kind: Kind, mutates: bool, options: HandlerOptions
) -> Callable[[_Function], _Function]:
    refuse_bare("mutate" if mutates else "validate", kind)
    for option in options:
        if option not in HandlerOptions.__annotations__:
            raise InputError(f"a handler takes {', '.join(HandlerOptions.__annotations__)}, not {option}")
    given = several(options.get("operations", ("CREATE", "UPDATE")))
    operations = tuple(dict.fromkeys(one_of("an operation", each, Operation) for each in given))
    if not operations:
        raise InputError("operations is empty, so the handler would never run: leave it out")
    if mutates and "DELETE" in operations:
        raise InputError("a deletion has nothing to mutate: use @operator.validate")
    timeout = seconds(options.get("timeout", 10))
    if not 1 <= timeout <= 30:
        raise InputError(f"a handler's timeout must be from 1s to 30s, not {timeout:g}s")
    uses = each_as(Uses, options.get("uses", ()))
    parent, subresource = split_subresource(kind, bool(options.get("labels")))

    def register(function: _Function) -> _Function:
        handler = Handler(
            name=name_of(options.get("name"), function, "handler"),
            kind=check_kind(parent),
            subresource=subresource,
            function=takes(function, "the object", "a shoal.AdmissionRequest"),
            mutates=mutates,
            operations=operations,
            labels=labels_text(options.get("labels")),
            match=options.get("match", ""),
            uses=uses,
            on_failure=one_of("on_failure", options.get("on_failure", "deny"), OnFailure),
            timeout=math.ceil(timeout),
        )
        if any(other.name == handler.name for other in declared.handlers):
            raise InputError(f'two handlers are named "{handler.name}": give one of them name=')
        declared.handlers.append(handler)
        return function

    return register


def add_controller(declared: Declared, declaration: Declaration) -> Declaration:
    if any(other.name == declaration.name for other in declared.controllers):
        raise InputError(f'two controllers are named "{declaration.name}": give one of them name=')
    declared.controllers.append(declaration)
    return declaration
