"""What an author declares about a controller or an admission handler."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from shoal.kube.resources import Json, Resource
from shoal.runtime.api.kinds import Kind
from shoal.runtime.share import Buckets

Predicate = Callable[[Any, Any], bool]
"""Takes an object before and after an update, and says whether the update matters."""
Names = str | Iterable[str] | None
"""`name`, in the same namespace, or `namespace/name`; several of them; or none."""
Operation = Literal["CREATE", "UPDATE", "DELETE"]
OnFailure = Literal["deny", "allow"]
UNLABELLED_SUBRESOURCES = ("scale", "eviction", "binding", "token")
"""What is written to these is an object of another kind, without its parent's labels."""
_READS = ("get", "list")
_SUBRESOURCE_VERBS = {
    "scale": ("get", "patch"),
    "eviction": ("create",),
    "token": ("create",),
    "log": ("get",),
    # A WebSocket is a GET, for which newer servers ask for `create` as well.
    "exec": ("get", "create"),
    "portforward": ("get", "create"),
}


def generation_changed(old: Any, new: Any) -> bool:
    """A predicate for `when=` that passes changes to the spec, and not those to status, labels or annotations.

    For a kind that has no generation, such as ConfigMap, it passes every change.
    """
    before, after = (
        obj["metadata"].get("generation") if isinstance(obj, dict) else obj.metadata.generation
        for obj in (old, new)
    )
    return not after or bool(before != after)  # Kinds such as ConfigMap have none.


@dataclass(frozen=True)
class Owns:
    """An item of `owns=` with options, such as `shoal.Owns("deployments", when=shoal.generation_changed)`."""

    kind: Kind
    _: KW_ONLY
    when: Predicate | None = None
    """Takes a child before and after an update, and says whether the update should reconcile its owner."""
    optional: bool = False
    """The kind may not be installed. Shoal looks for it every 10 s, and reconciles all when it comes or goes."""


@dataclass(frozen=True)
class Watch:
    """An item of `watches=`: another kind that every replica caches in full.

    `by`, `map` or `matching` says which primaries, the objects that you reconcile, a change to it concerns. With
    none of them it triggers nothing, and only lets `ctx` read from the cache. `by` and `map` return a name in the
    same namespace, `namespace/name`, several of those, or None. No function here may block.
    """

    kind: Kind
    _: KW_ONLY
    by: Callable[[Any], Names] | None = None
    """Takes a primary, and names the watched objects that it refers to. It is indexed, so prefer it."""
    map: Callable[[Any], Names] | None = None
    """Takes a watched object, and names the primaries that it concerns."""
    matching: Callable[[Any, Any], bool] | None = None
    """Takes a primary and a watched object. It is tried on every primary in that object's namespace."""
    when: Predicate | None = None
    """Takes a watched object before and after an update, and says whether the update matters."""
    labels: str | Mapping[str, str] | None = None
    """A label selector. Only matching objects are cached, and your own writes show once the watch brings them."""
    fields: str = ""
    """A field selector, which works like `labels`."""
    indexes: Mapping[str, Callable[[Any], Names]] = field(default_factory=dict)
    """By name, functions that give the values under which `ctx.lookup` finds a watched object."""
    transform: Callable[[Json], Json] | None = None
    """Takes each object as a dict, and returns what is cached. Use it to drop large fields.

    Of the metadata, only annotations can change. If it raises, the object is cached whole. `ctx.put` refuses to
    replace an object of a transformed kind.
    """
    on_change: Callable[[Any, Any], object] | None = None
    """Takes a watched object before and after someone else's change, with None where it did not exist.

    It is not called for the first list, while the replica has no buckets, or if `when` is false. Your own write
    through `ctx` calls it only if that adds an object to a watch with selectors.
    """
    optional: bool = False
    """The kind may not be installed. Shoal looks for it every 10 s, and reconciles all when it comes or goes."""


@dataclass(frozen=True)
class Uses:
    """An item of `uses=`: a kind that your code reads or writes without watching it, for the generated role."""

    kind: Kind
    verbs: tuple[str, ...] = _READS
    """By default `get` and `list`. For a subresource such as `"pods/exec"`, what `ctx` needs to use it."""

    def __post_init__(self) -> None:
        if self.verbs is _READS and isinstance(self.kind, str):
            object.__setattr__(self, "verbs", _SUBRESOURCE_VERBS.get(self.kind.partition("/")[2], _READS))


@dataclass
class Declaration:
    """One controller, as `@operator.reconcile` with its `finalize`, `timer` or `daemon` describes it."""

    name: str
    kind: Kind
    reconcile: Callable[..., Any] | None = None
    finalize: Callable[..., Any] | None = None
    owns: tuple[Owns, ...] = ()
    watches: tuple[Watch, ...] = ()
    uses: tuple[Uses, ...] = ()
    labels: str = ""
    fields: str = ""
    when: Predicate | None = None
    deleting: bool = False
    concurrency: int | None = None
    timeout: float | None = None
    on_delete: Callable[[str], object] | None = None
    only: Callable[[Any], object] | None = None
    remember: bool = False
    every: float | None = None
    """The period of a timer."""
    idle: float = 0.0
    daemon: bool = False

    @property
    def is_reconciler(self) -> bool:
        return self.every is None and not self.daemon

    @property
    def related(self) -> tuple[Owns | Watch, ...]:
        return *self.owns, *self.watches

    def may_track(self, primary: Resource, children: Iterable[Resource], scope: Sequence[str]) -> bool:
        """Whether it could have children that no owner reference can reach, when it watches `scope`."""
        beyond = any(len(scope) != 1 or not child.namespaced for child in children)
        return self.is_reconciler and primary.namespaced and beyond


@dataclass(frozen=True, kw_only=True)
class Handler:
    name: str
    kind: Kind
    function: Callable[..., Any]
    mutates: bool
    operations: tuple[Operation, ...]
    labels: str
    uses: tuple[Uses, ...]
    on_failure: OnFailure
    timeout: int
    subresource: str = ""
    match: str = ""
    """A CEL expression. The API server calls the handler only where it holds."""


@dataclass(frozen=True)
class Conversion:
    source: type
    target: type
    function: Callable[[Any], Any]


class RunningController(Protocol):
    def enqueue(self, key: str | None) -> None: ...
    async def trigger(self, key: str) -> bool: ...
    def keys(self) -> set[str]: ...


@dataclass
class Declared:
    """Everything that is registered under one operator."""

    controllers: list[Declaration] = field(default_factory=list)
    handlers: list[Handler] = field(default_factory=list)
    conversions: list[Conversion] = field(default_factory=list)
    startup_hooks: list[Callable[[], Any]] = field(default_factory=list)
    shutdown_hooks: list[Callable[[], Any]] = field(default_factory=list)
    background_tasks: list[Callable[[], Coroutine[Any, Any, object]]] = field(default_factory=list)
    readiness_checks: list[Callable[[], object]] = field(default_factory=list)
    bucket_hooks: list[Callable[[Buckets], object]] = field(default_factory=list)
    running: dict[str, RunningController] = field(default_factory=dict)
    """By name, while a manager runs this operator."""

    @property
    def has_webhook(self) -> bool:
        return bool(self.handlers or self.conversions)
