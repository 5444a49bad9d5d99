"""Which namespaces to give a control plane of their own. Only an audit log tells namespaces apart."""

from collections.abc import Callable, Iterator, Sequence

from shoal.doctor.audit.result import Audit, NamespaceUse
from shoal.doctor.finding import Finding, Unchecked
from shoal.names import DNS_LABEL
from shoal.report.words import percent, some

KIND = "namespaces-to-move"
_FEWEST, _LEAST_SHARE, _LEAST_RELIEF, _MOST_NAMED = 500, 0.1, 1 / 3, 5
_SLOW = ("slow-storage", "slow-disk")


def suggest_moves(findings: Sequence[Finding], audit: Audit | None) -> Iterator[Finding | Unchecked]:
    """A busy namespace is no fault, so this speaks only when another finding shows that etcd is short of something."""
    kinds = {finding.kind for finding in findings}
    full, slow = "etcd-quota" in kinds, not kinds.isdisjoint(_SLOW)
    if not audit:
        if full or slow:
            yield Unchecked(KIND, "metrics do not tell namespaces apart: give --audit-log")
        return
    # Updates fill etcd too, until they are compacted. But they count for room only if little was added.
    if full and audit.added >= _FEWEST:
        what, total, chosen = "new objects", audit.added, _largest(audit, audit.added, lambda use: use.added)
    elif full or slow:
        what, total, chosen = "writes", audit.writes, _largest(audit, audit.writes, lambda use: use.writes)
    else:
        return
    if (share := sum(chosen.values()) / max(total, 1)) < _LEAST_RELIEF:
        return
    commands = ", ".join(f'"shoal namespace move {name} --from THIS --to OTHER"' for name in chosen)
    yield Finding(
        kind=KIND,
        severity="notice",
        summary=f"Moving {some(list(chosen), _MOST_NAMED)} would spare etcd {percent(share)} of its {what}",
        evidence=tuple(f"{name}: {amount:,} of {total:,} {what}." for name, amount in chosen.items()),
        fix="First fix any client that another finding names. If what is left is needed, give it a control plane "
        f"of its own behind a gateway. With the two clusters' contexts, this prints the plan: {commands}.",
    )


def _largest(audit: Audit, total: int, amount: Callable[[NamespaceUse], int]) -> dict[str, int]:
    """The namespaces that matter, largest first. Every cluster needs its own `default` and `kube-*`."""
    movable = [
        use
        for use in audit.namespaces
        if DNS_LABEL.fullmatch(use.name) and use.name != "default" and not use.name.startswith("kube-")
    ]
    ranked = sorted(movable, key=lambda use: (-amount(use), use.name))[:_MOST_NAMED]
    return {use.name: amount(use) for use in ranked if amount(use) >= max(_FEWEST, _LEAST_SHARE * total)}
