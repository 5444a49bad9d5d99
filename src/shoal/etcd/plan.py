"""What a split would do and cost. It only reads, so it can run beside the API servers."""

import math
from dataclasses import dataclass

from shoal.errors import InputError, ShoalError
from shoal.etcd.activity import IdleCheck
from shoal.etcd.cluster import Cluster, Status
from shoal.etcd.move import FLAG, Move
from shoal.etcd.outcome import Outcome, command, start_with_flag
from shoal.report import words
from shoal.report.outcome import Step
from shoal.report.text import printable

SPACE_FACTOR = 4
"""Disk needed, in database sizes: the backup, its restored copy, that copy defragmented, and the result."""
_SAMPLE = 50
# Bytes and keys a second. Round figures for a local disk, not measurements of the cluster at hand.
_DATABASE_RATE, _MOVED_RATE, _KEY_RATE = 30e6, 4e6, 10e3
_FIXED_SECONDS = 10
_RESTART_SECONDS = 60


@dataclass(frozen=True)
class Survey:
    status: Status
    keys: dict[str, int]
    moved_bytes: int
    """Estimated from each resource's first keys."""


def survey(move: Move, source: Cluster) -> Survey:
    """Measures the source. Raises if the split could not work, so that this shows before the outage."""
    status = source.status()
    source.tools.check(status.version)
    if source.has_own_logins():
        raise InputError("cannot split an etcd that has users and roles of its own (etcdctl auth enable)")
    keys, size = {}, 0.0
    for resource in move.resources:
        if servers := source.get(move.marker(resource)):
            raise ShoalError(
                f"{resource} were already moved to {printable(servers.decode(errors='replace'))}, so a copy "
                'in this etcd is stale. To bring them back, run "shoal etcd undo" with that split\'s --dir.'
            )
        page = source.page(*move.span(resource), _SAMPLE)
        keys[resource] = page.count
        size += page.count * sum(len(entry.value) for entry in page.kvs) / max(len(page.kvs), 1)
    is_main = source.page(*move.span("namespaces"), 1).count > 0
    if empty := [resource for resource, count in keys.items() if not count]:
        if not is_main and not any(keys.values()):
            raise InputError(f"this etcd has no Kubernetes objects under {move.prefix}: check --etcd-prefix")
        raise InputError(
            f"this etcd has no {empty[0]}. If they already have an override, pass that etcd as --endpoints."
        )
    if not is_main and not move.is_from_override:
        raise InputError(
            f"this is not the main etcd, for it has no namespaces, so its {move.names} have an override. Pass the "
            f"API servers' present {FLAG} as --overrides, or the new flag and the way back would lose objects."
        )
    return Survey(status, keys, int(size))


def work_seconds(database_bytes: int, moved_bytes: int, moved_keys: int) -> int:
    """The whole database is saved and restored. What moves is also read twice from each side."""
    work = database_bytes / _DATABASE_RATE + moved_bytes / _MOVED_RATE + moved_keys / _KEY_RATE
    return math.ceil(_FIXED_SECONDS + work)


def outage_seconds(work: int) -> int:
    return work + _RESTART_SECONDS


def plan(move: Move, source: Cluster, idle_check: IdleCheck, directory: str) -> Outcome:
    found, move = survey(move, source), move.beside(source.get)
    size, keys = found.status.size, sum(found.keys.values())
    work = work_seconds(size, found.moved_bytes, keys)
    watchers = idle_check.watchers(source)
    what = " and ".join(f"{count:,} {resource}" for resource, count in found.keys.items())
    steps = [
        Step(
            "Get the new members' hosts ready, without starting etcd. It must accept the API servers' "
            "present etcd certificates: they use the same ones for every etcd."
        ),
        Step("Stop every kube-apiserver. The outage begins."),
        Step(
            "Run this command again with --execute, --to and --dir. It backs up etcd and prepares a snapshot "
            f"of the {move.names} alone, in up to {words.size(SPACE_FACTOR * size)} of disk."
        ),
        Step("Restore that snapshot on each new member with the commands that it prints, and start them."),
        Step("Compare every key:", [command("verify", directory)]),
        start_with_flag(move),
        Step(
            "Days later, with no outage, delete the old copy:", [command("cleanup", directory, "--execute")]
        ),
    ]
    notes = [
        f"Outage: about {outage_seconds(work)} s for the whole API. That is {work} s of copying and comparing, "
        f"estimated from the sizes, and {_RESTART_SECONDS} s for scripted stops and starts; add the time that "
        "your own hands take. Running pods carry on. Controllers that elect a leader lose their lease and "
        f"restart, and every client that watches {move.names} lists them again.",
        "Backing out: until step 6, start the API servers as they were, for the old copy is untouched. After "
        "it, never just remove the flag: the old copy is stale, and watches would hang. "
        f'"{command("undo", directory)}" brings the newer data back, in a second outage.',
    ]
    if not move.overrides:
        notes.append(
            "If the API servers already have --etcd-servers-overrides, pass its value as --overrides."
        )
    if watchers.unknown:
        notes.append(
            f"The metrics of {', '.join(watchers.unknown)} cannot be read from here, so an idle API server will "
            "be looked for by waiting for its writes. That adds --quiet-for to the outage."
        )
    return Outcome(
        "planned",
        f"Plan: move {what} (about {words.size(found.moved_bytes)}) out of an etcd {found.status.version} of "
        f"{words.size(size)}. Nothing has been changed.",
        found.keys
        | {"databaseBytes": size, "movedBytes": found.moved_bytes, "watchStreams": watchers.streams},
        steps,
        notes,
        outage_seconds=outage_seconds(work),
    )
