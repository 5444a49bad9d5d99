"""From what the hub says of a service, and what the member already has, to the slices that it should have.

The member's objects are its memory. So with a hub that is empty, restored or away, it goes on with them.
"""

import base64
import zlib
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace as changed

import msgspec
from msgspec.structs import replace

from shoal.fleet.services.imports.choice import choose
from shoal.fleet.services.kinds import ChunkSpec, FleetServiceSpec, Port, Properties, Source, Value
from shoal.fleet.services.local import Pod, Slice
from shoal.fleet.services.names import short_hash
from shoal.fleet.services.places import Location
from shoal.fleet.services.publishing.conflicts import served_as

_FORMAT = 1
_COMPRESS_ABOVE = 16 << 10
_LARGEST = 16 << 20

Slices = Mapping[tuple[str, str], Slice]
"""By cluster and chunk."""


class Memory(Value, frozen=True):
    format: int
    home: Location
    sources: tuple[Source, ...] = ()

    def text(self) -> str:
        plain = msgspec.json.encode(self, order="deterministic")
        return (plain if len(plain) <= _COMPRESS_ABOVE else base64.b64encode(zlib.compress(plain))).decode()


def recall(text: str) -> Memory | None:
    try:
        plain = text.encode()
        if not text.startswith("{"):
            plain = zlib.decompressobj().decompress(base64.b64decode(plain), _LARGEST)
        memory = msgspec.json.decode(plain, type=Memory)
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError):
        return None
    return memory if memory.format == _FORMAT else None


def learn(memory: Memory | None, told: FleetServiceSpec | None, home: Location) -> Memory:
    """Merges the hub's news into the memory. Only an exclusion that is not out of date removes a source."""
    sources = {source.cluster: source for source in (memory.sources if memory else ())}
    for exclusion in told.excluded if told else ():
        old = sources.get(exclusion.cluster)
        if old and exclusion.final and exclusion.sequence >= old.sequence:
            del sources[old.cluster]
    for source in told.sources if told else ():
        new, old = _lasting(source, home), sources.get(source.cluster)
        if old and new.sequence < old.sequence:
            new = replace(new, properties=old.properties, created=old.created, chunks=old.chunks)
        # A new sequence alone, such as a new load brings, is not worth a write.
        same = old and (new.sequence < old.sequence or replace(new, sequence=old.sequence) == old)
        sources[new.cluster] = replace(new, sequence=old.sequence) if old and same else new
    return Memory(_FORMAT, home, tuple(sources[name] for name in sorted(sources)))


def remote_slices(memory: Memory, chunks: Mapping[tuple[str, str], ChunkSpec], held: Slices) -> Slices:
    """Each chunk from the hub, unless the member holds a later one."""
    slices: dict[tuple[str, str], Slice] = {}
    for source in memory.sources:
        if source.cluster == memory.home.cluster or source.overlaps:
            continue
        named = [(source.cluster, chunk) for chunk in source.chunks]
        for key in named:
            chunk, old = chunks.get(key), held.get(key)
            if chunk and (old is None or chunk.sequence >= old.sequence):
                pods = {e.address: Pod(e.address, e.hostname, e.zone) for e in chunk.endpoints}
                ordered = tuple(pods[address] for address in sorted(pods))
                slices[key] = Slice(chunk.family, chunk.ports, ordered, *key, chunk.sequence)
            elif old:
                slices[key] = old
        if not all(key in slices for key in named):
            # The endpoints may have moved into the chunk that is still on its way.
            slices |= {
                key: old for key, old in held.items() if key[0] == source.cluster and key not in slices
            }
    return slices


def whole_slices(
    memory: Memory, merged: Properties, slices: Slices, lost: Set[str] = frozenset()
) -> list[Slice]:
    """All endpoints, under the import's port names. Dead ones, and those of `lost` clusters, are not ready.

    If that leaves none, all are: the checks may be wrong, and there is nothing to lose.
    """
    sources = {source.cluster: source for source in memory.sources}

    def alive(cluster: str, pod: Pod) -> bool:
        source = sources[cluster]
        dead = source.health == "Dead" or cluster in lost or pod.address in source.dead
        return cluster == memory.home.cluster or not dead

    def served(each: Slice) -> tuple[Port, ...]:
        own = sources[each.cluster].properties.ports
        if each.renamed:  # The Service may use one of the import's names for another port.
            taken = {port.name for port in merged.ports}
            own = tuple(port for port in own if port.name not in taken)
        return served_as(each.ports, own, merged.ports)

    wanted = [each for _, each in sorted(slices.items()) if each.family in merged.families]
    hopeless = not any(alive(each.cluster, pod) for each in wanted for pod in each.pods)
    return [
        changed(
            each,
            ports=served(each),
            renamed=True,
            pods=tuple(replace(pod, ready=hopeless or alive(each.cluster, pod)) for pod in each.pods),
        )
        for each in wanted
    ]


def derived_slices(memory: Memory, whole: Sequence[Slice]) -> list[Slice]:
    """The chosen endpoints. Each port and family is chosen for by itself, since not every cluster serves all."""
    sheds = {Location(s.cluster, s.region, s.zones): s.shed for s in memory.sources}
    serving: dict[tuple[str, str], list[int]] = {}
    for index, each in enumerate(whole):
        for port in each.ports:
            serving.setdefault((each.family, port.name), []).append(index)
    choices = {
        indexes: _chosen(memory.home, sheds, [whole[i] for i in indexes])
        for indexes in set(map(tuple, serving.values()))
    }
    derived = []
    for each in whole:
        lanes: dict[tuple[str, ...], set[str]] = {}
        for port in each.ports:
            chosen = choices[tuple(serving[each.family, port.name])].get(each.cluster, ())
            if addresses := tuple(pod.address for pod in each.pods if pod.ready and pod.address in chosen):
                lanes.setdefault(addresses, set()).add(port.name)
        for addresses, port_names in lanes.items():
            ports, taken = tuple(port for port in each.ports if port.name in port_names), set(addresses)
            pods = tuple(pod for pod in each.pods if pod.address in taken)
            chunk = short_hash(each.chunk, *sorted(port_names))
            derived.append(Slice(each.family, ports, pods, each.cluster, chunk, derived=True))
    return derived


def _chosen(home: Location, sheds: Mapping[Location, int], slices: Collection[Slice]) -> dict[str, set[str]]:
    addresses: dict[str, set[str]] = {}
    for each in slices:
        addresses.setdefault(each.cluster, set()).update(pod.address for pod in each.pods if pod.ready)
    return choose(home, sheds, addresses)


def _lasting(source: Source, home: Location) -> Source:
    """The fields that the member acts on, so that the rest can change without a write."""
    return Source(
        source.cluster,
        source.region,
        source.zones,
        health="Dead" if source.health == "Dead" else "Unknown",
        shed=source.shed,
        properties=source.properties,
        created=source.created,
        sequence=source.sequence,
        chunks=() if source.cluster == home.cluster else source.chunks,
        dead=source.dead,
        overlaps=tuple(name for name in source.overlaps if name == home.cluster),
        checks=source.checks,
    )
