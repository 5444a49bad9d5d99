"""An operator is a name and the functions registered under it. Declaring one connects to nothing."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, Unpack

from shoal.errors import InputError
from shoal.names import check_name
from shoal.runtime.api.arguments import (
    exact_namespace,
    label_of,
    name_of,
    one_of,
    plain_def,
    refuse_bare,
    several,
    takes,
)
from shoal.runtime.api.declarations import (
    Conversion,
    Declaration,
    Declared,
    Owns,
    Predicate,
    RunningController,
    Uses,
    Watch,
    generation_changed,
)
from shoal.runtime.api.decorators import (
    HandlerOptions,
    Scope,
    add_controller,
    controller_decorator,
    handler_decorator,
)
from shoal.runtime.api.kinds import Kind, check_kind, definition_of
from shoal.runtime.api.outcomes import RetryError
from shoal.runtime.api.versions import check_pair
from shoal.sharding.buckets import Key
from shoal.sharding.table import Membership
from shoal.units import Duration, seconds

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SHORTEST_PERIOD = 0.1


FilterChoice = Literal["auto", "label", "client"]


class Operator:
    """A named set of reconcilers, admission handlers and background tasks. `shoal run FILE` runs one replica.

        operator = shoal.Operator("sites")

        @operator.reconcile("sites.example.com", owns=["configmaps"])
        async def site(site: dict, ctx: shoal.Context) -> None: ...

    - `name` is a DNS label. It is stored in labels, Leases and field managers.
    - `namespaces` limits what is watched, so that the operator needs no cluster-wide role.
    - `membership` and `filter` are the defaults for the flags of `shoal run` with those names.
    - `by="namespace"` keeps all objects of a namespace on one replica. No flag overrides it, because your code
      may depend on it.

    Wherever a method takes a kind, give a name as kubectl takes it to get dicts, or a class to get instances of it.
    A duration is a number of seconds, a `timedelta`, or text such as `"250ms"` or `"1h30m"`.
    """

    def __init__(
        self,
        name: str,
        *,
        namespaces: Iterable[str] = (),
        membership: Membership = "lease",
        filter: FilterChoice | None = None,
        by: Key = "name",
    ) -> None:
        self.name = check_name("the operator name", name)
        self.namespaces = tuple(map(exact_namespace, several(namespaces)))
        self.membership = one_of("membership", membership, Membership)
        self.filter = filter and one_of("filter", filter, FilterChoice)
        self.by = one_of("by", by, Key)
        self._declared = Declared()

    def reconcile(
        self,
        kind: Kind,
        *,
        name: str | None = None,
        owns: Iterable[Kind | Owns] = (),
        watches: Iterable[Watch] = (),
        uses: Iterable[Kind | Uses] = (),
        labels: str | Mapping[str, str] | None = None,
        fields: str = "",
        only: Callable[[Any], object] | None = None,
        when: Predicate | None = None,
        deleting: bool = False,
        remember: bool = False,
        concurrency: int | None = None,
        timeout: Duration | None = None,
        on_delete: Callable[[str], object] | None = None,
    ) -> Callable[[_Function], _Function]:
        """Registers `function(obj, ctx)`, which is called whenever an object of `kind` may need work.

        The function returns None or a `Requeue`. If it raises, it is retried after 0.1 s, doubling to 5 minutes.
        In each replica, a controller's failing retries share a budget of 100 at once and then ten a second.

        - `name` names the controller, and is by default the function's. It is stored on objects in the field manager
          and the finalizer, so set it before you rename the function.
        - `owns` lists the kinds of the children. A change to a child reconciles its owner.
        - `watches` lists other kinds to cache and follow, each as a `Watch`.
        - `uses` lists what the function reads or writes without watching it, for the generated role.
        - `labels` and `fields` are selectors, as for kubectl. Objects that do not match are left untouched.
        - `only(obj)` chooses objects by anything else. If it is false or raises, the object gets no call, label or
          finalizer. The server cannot apply it, so every replica receives every object of the kind.
        - `when(old, new)` says whether an update matters. Creations, deletions and changes to finalizers always do.
        - `deleting` also reconciles objects that are being deleted.
        - `remember` records each spec that was reconciled, for `ctx.last_spec`.
        - `concurrency` limits the reconciles at once in each replica. The default is `--concurrency`.
        - `timeout` cancels and retries a reconcile after that long. By default there is no limit.
        - `on_delete(key)` is called when an object has gone or left the selectors, but not in a handover. Use it to
          drop what you keep in memory for the object. It must not block.
        """
        return controller_decorator(
            self._declared,
            "reconcile",
            kind,
            name,
            concurrency,
            timeout,
            Scope(owns=owns, watches=watches, uses=uses, labels=labels, fields=fields, only=only),
            when=when,
            deleting=deleting,
            remember=remember,
            on_delete=on_delete and plain_def("on_delete", on_delete, "a key"),
        )

    def timer(
        self,
        kind: Kind,
        *,
        every: Duration,
        idle: Duration = 0,
        name: str | None = None,
        concurrency: int | None = None,
        timeout: Duration | None = None,
        **scope: Unpack[Scope],
    ) -> Callable[[_Function], _Function]:
        """Registers `function(obj, ctx)`, which is called when an object of `kind` appears, and then periodically.

        - `every` is the period. Each object has its own moment in it, which a handover does not change. A turn is
          skipped while the last one still runs. If the period is over 10 minutes, the timer also runs within
          10 minutes of a start or a handover, since a turn may have been missed.
        - With `idle`, the timer waits until the spec has been unchanged for that long. A handover restarts the wait.
        - `name`, `concurrency`, `timeout`, `labels`, `fields`, `only`, `owns`, `watches` and `uses` are as for
          `reconcile`, except that no change calls the timer.

        An error is retried as a reconciler's is, and a `Requeue` adds a run. The next turn comes either way.
        """
        if not _SHORTEST_PERIOD <= (period := seconds(every)) < math.inf:
            raise InputError(f"every must be at least {_SHORTEST_PERIOD:g}s, and finite, not {period:g}s")
        if not 0 <= (quiet := seconds(idle)) < math.inf:
            raise InputError(f"idle must be 0 or more, and finite, not {quiet:g}s")
        return controller_decorator(
            self._declared, "timer", kind, name, concurrency, timeout, scope, every=period, idle=quiet
        )

    def daemon(
        self,
        kind: Kind,
        *,
        name: str | None = None,
        when: Predicate = generation_changed,
        **scope: Unpack[Scope],
    ) -> Callable[[_Function], _Function]:
        """Registers `function(obj, ctx)`, which runs in one replica for as long as an object of `kind` exists.

        - It is cancelled before a handover, and when the object is being deleted or is no longer chosen. A plain
          `def` must wait with `ctx.sleep`, which then raises `asyncio.CancelledError`.
        - It is restarted with the new object when `when(old, new)` is true, by default when the spec changes.
        - If it raises, it is restarted with a back-off. If it returns or raises `PermanentError`, it stays ended
          until such a change or a handover.

        `name`, `labels`, `fields`, `only`, `owns`, `watches` and `uses` are as for `reconcile`. One run counts as
        one reconcile, so `ctx.prune` keeps all that the run has applied. Any number of daemons may run at once.
        """
        return controller_decorator(
            self._declared, "daemon", kind, name, None, None, scope, when=when, daemon=True
        )

    def finalize(self, kind: Kind, *, name: str | None = None) -> Callable[[_Function], _Function]:
        """Registers `function(obj, ctx)`, which must return None before an object of `kind` is really deleted.

        Shoal adds the finalizer `<operator>.shoal.dev/<controller>` before any reconciler, timer or daemon sees the
        object. The function is called even if the object has since left the controller's selectors.

        It joins the reconciler of that kind that was declared before it. If there are several, `name` says which.
        """
        refuse_bare("finalize", kind)

        def register(function: _Function) -> _Function:
            of_kind = [c for c in self._declared.controllers if c.kind == kind]
            found = [c for c in of_kind if c.is_reconciler and name in (None, c.name)]
            if len(found) > 1:
                names = ", ".join(c.name for c in found)
                raise InputError(f"{function.__name__} could finalize for any of {names}: choose with name=")
            if not found:
                if any(c.only or c.labels or c.fields for c in of_kind if not c.is_reconciler):
                    raise InputError(
                        f"{function.__name__} would put its finalizer on every object, not only on those of "
                        "your timer or daemon. Declare a reconciler with the same selection before it"
                    )
                found = [
                    add_controller(self._declared, Declaration(name_of(name, function), check_kind(kind)))
                ]
            if found[0].finalize:
                raise InputError(f'the controller "{found[0].name}" already has a finalizer')
            found[0].finalize = takes(function, "the object", "a shoal.Context")
            return function

        return register

    def validate(self, kind: Kind, **options: Unpack[HandlerOptions]) -> Callable[[_Function], _Function]:
        """Registers `function(obj, request)`, which refuses a write to `kind` by raising `Deny`.

        `kind` may name a subresource, as in `"deployments/scale"`, whose objects arrive as dicts.

        - `operations` is by default `("CREATE", "UPDATE")`. With `"DELETE"`, the function gets the stored object.
          One that does not fit its class is deleted unchecked, with a warning.
        - `labels` is a label selector. It is refused for `scale`, `eviction`, `binding` and `token`, which have none.
        - `match` is a CEL expression on `object`, `oldObject` and `request`. The API server calls the handler only
          where it holds.
        - `on_failure` is `"deny"`, the default, or `"allow"`. It decides a write when the function fails, no replica
          answers, or the object does not fit its class.
        - `timeout` is from 1 s to 30 s, and 10 s by default.
        - `uses` lists what the function reads, for the generated role.
        - `name` is shown in refusals, and is by default the function's.

        A plain `def` runs on one of the handler's 16 threads. `/healthz` fails while timed-out calls hold them all.
        """
        return handler_decorator(self._declared, kind, False, options)

    def mutate(self, kind: Kind, **options: Unpack[HandlerOptions]) -> Callable[[_Function], _Function]:
        """Registers `function(obj, request)`, which may change an object of `kind` before it is stored.

        The function changes `obj` in place, returns a whole new object, or raises `Deny`. The options are those of
        `validate`, without `"DELETE"`. With a class as the kind, only what you changed is written:

        - Assigning a field its own default changes nothing. Declare it `X | None = None` to tell absent from set.
        - Fields that the class does not know are kept, except inside a struct that you construct or copy.
        - What a pydantic validator changes is not written. It must not reorder a list that the mutator changes.
        """
        return handler_decorator(self._declared, kind, True, options)

    def convert(self, source: type, target: type) -> Callable[[_Function], _Function]:
        """Registers `function(obj)`, which takes an instance of `source` and returns the same object as `target`.

        The two classes are versions of one kind. The function is a plain `def` that depends on its argument alone.
        Each conversion needs its reverse, and conversions chain: v1 to v2 and v2 to v3 also give v1 to v3.

        Shoal keeps the metadata as it is, and stores what `target` cannot hold in an annotation. The status is yours
        to convert. A conversion fails if that annotation does not fit in Kubernetes' limit of 256 KiB.
        """
        check_pair(source, target)
        versions = [definition_of(cls).api_version for cls in (source, target)]

        def register(function: _Function) -> _Function:
            for other in self._declared.conversions:
                same_kind = definition_of(other.source).kind == definition_of(source).kind
                if (
                    same_kind
                    and [definition_of(c).api_version for c in (other.source, other.target)] == versions
                ):
                    raise InputError(
                        f"{label_of(other.function)} already converts {source.__name__} to {target.__name__}"
                    )
            check_kind(source)
            conversion = Conversion(source, target, plain_def("a conversion", function, "the object"))
            self._declared.conversions.append(conversion)
            return function

        return register

    def on_startup(self, function: _Function) -> _Function:
        """Registers `function()`, async or plain, which runs in each replica before it takes any work.

        If it raises, the replica exits. The webhook starts after it, so it must not write a kind that this operator
        has admission handlers for, nor read a kind that it converts.
        """
        self._declared.startup_hooks.append(function)
        return function

    def on_shutdown(self, function: _Function) -> _Function:
        """Registers `function()`, async or plain, which runs after a replica's last reconcile. Later ones run first."""
        self._declared.shutdown_hooks.append(function)
        return function

    def background(self, function: _Function) -> _Function:
        """Registers `async def function()`, a task that runs in each replica beside the reconcilers.

        It starts after the start-up hooks, and is cancelled before the shutdown hooks. If it raises, the
        replica exits.
        """
        if not inspect.iscoroutinefunction(function):
            raise InputError(
                f"the background task {label_of(function)} must be `async def`, so that it can be cancelled. "
                "Give blocking calls to asyncio.to_thread"
            )
        self._declared.background_tasks.append(takes(function))
        return function

    def readiness_check(self, function: _Function) -> _Function:
        """Registers `function()`, which returns None, or why the replica is not ready as text or a `ShoalError`.

        `/readyz` fails with that reason, but the replica keeps its buckets and goes on reconciling. The function
        runs on the event loop, and must not block. If it raises, the check counts as failed.
        """
        self._declared.readiness_checks.append(plain_def("a readiness check", function))
        return function

    def on_buckets_changed(self, function: _Function) -> _Function:
        """Registers `function(buckets)`, which gets a `Buckets` whenever the replica gains or loses some.

        It runs on the event loop, and must not block. The notice is not a lock: two replicas' background tasks may
        overlap in a handover, so their writes should name the version that they replace.
        """
        self._declared.bucket_hooks.append(plain_def("on_buckets_changed", function, "a shoal.Buckets"))
        return function

    def enqueue(self, controller: str, key: str | None = None) -> None:
        """Has the controller of that name reconcile the object `key`, or with no key all that this replica has.

        Use it for an event that every replica hears, since an object that another replica has is ignored. A key is
        `namespace/name`, or `name` for a cluster-scoped kind. It is safe on any thread.
        """
        if running := self._running(controller):
            running.enqueue(key)

    async def trigger(self, controller: str, key: str) -> bool:
        """Has the controller of that name reconcile the object `key`, whichever replica has it.

        Use it for an event that only this replica hears. It returns False if there is no such object, and raises
        `RetryError` while the replica is starting or stopping. It may be awaited on any thread's loop.

        For another replica's object it writes the annotation `triggered.shoal.dev/<operator>.<controller>`. Under
        `--filter client` or `only=`, declare `patch` on the kind with `uses=`.
        """
        if not (running := self._running(controller)):
            raise RetryError(f"cannot trigger {key}: this replica is not running its controllers")
        return await running.trigger(key)

    def cached_keys(self, controller: str) -> set[str]:
        """The keys of the objects that `controller` has in this replica now."""
        running = self._running(controller)
        return running.keys() if running else set()

    def _running(self, controller: str) -> RunningController | None:
        running = self._declared.running.get(controller)
        if not running and controller not in (names := [each.name for each in self._declared.controllers]):
            raise InputError(f"no controller is named {controller!r}: there is {', '.join(names) or 'none'}")
        return running


def declared_by(operator: Operator) -> Declared:
    """Not a method, so that `Operator` exposes only the public API."""
    return operator._declared
