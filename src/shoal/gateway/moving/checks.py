"""Everything that is in the way of a move, found before anything is changed."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from shoal.errors import ShoalError
from shoal.gateway.guards.hidden_namespaces import MOVE_LABEL
from shoal.gateway.moving import surroundings
from shoal.gateway.moving.addresses import address_obstacles
from shoal.gateway.moving.copier import lacks_kind
from shoal.gateway.moving.fence import POLICIES
from shoal.gateway.moving.inventory import take_inventory
from shoal.gateway.moving.owners import OwnerStays, find_owner, outside_owner
from shoal.gateway.moving.portable import is_finished
from shoal.gateway.moving.record import Options, Tally
from shoal.gateway.moving.servers import on_every_server
from shoal.gateway.moving.side import Side, is_skipped
from shoal.gateway.moving.workloads import two_copies
from shoal.kube.errors import BadRequest, Forbidden, Invalid, KubeError, NotFound
from shoal.kube.resources import CRDS, NAMESPACES, Json, Resource, version_number
from shoal.report.words import count, some

_COLLECTION_SECONDS = 2


@dataclass
class Survey:
    obstacles: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    fresh: Counter[str] = field(default_factory=Counter)
    running_pods: int = 0


async def survey(origin: Side, destination: Side, options: Options) -> Survey:
    found = Survey()
    obstacles, skip = found.obstacles, list(options.skip)
    for side in (origin, destination):
        try:
            await on_every_server(side, options.api_servers.get(side.name, ()))
            await side.kinds(options.skip)
        except KubeError:
            raise
        except ShoalError as error:
            obstacles.append(str(error))
            skip += await side.silent_groups()
        if not await side.serves(POLICIES):
            obstacles.append(
                f"{side.name} has no ValidatingAdmissionPolicy: a move needs Kubernetes 1.30 or later"
            )

    namespace = await origin.client.get(NAMESPACES, origin.namespace)
    uids = {namespace["metadata"]["uid"]}
    owners: dict[str, tuple[Resource, str, Json]] = {}
    accountless: dict[str, list[str]] = defaultdict(list)

    def take(resource: Resource, obj: Json, fresh: bool = False) -> None:
        metadata = obj["metadata"]
        uids.add(metadata.get("uid", ""))
        found.running_pods += (
            str(resource) == "pods" and bool(obj["spec"].get("nodeName")) and not is_finished(obj)
        )
        if fresh:
            found.fresh[str(resource)] += 1
            return
        if str(resource) == "pods" and (account := obj["spec"].get("serviceAccountName")):
            accountless[account].append(metadata["name"])
        elif str(resource) == "serviceaccounts":  # These are listed after the pods.
            accountless.pop(metadata["name"], None)
        for owner in metadata.get("ownerReferences") or ():
            if owner["uid"] not in uids:
                owners[owner["uid"]] = resource, metadata["name"], owner

    take(NAMESPACES, namespace)
    kinds = await origin.kinds(skip)
    inventory = await take_inventory(origin, kinds, take, lambda resource, obj: take(resource, obj, True))
    found.counts = {kind: tally.objects for kind, tally in sorted(inventory.tallies.items())}
    used = [kind for kind in kinds if str(kind) in found.counts or str(kind) in found.fresh]
    extensions = await surroundings.extension_groups(origin)
    for kind in used:
        if kind.group in extensions:
            obstacles.append(
                f"{kind} is served by an extension API server, which a freeze may not bind: leave it behind with "
                f"--skip {kind}"
            )
        elif not await destination.serves(kind):
            obstacles.append(lacks_kind(destination, kind))
        elif definition := await origin.get(CRDS, str(kind)):
            # The namespace's clients may use any of them.
            served = [v["name"] for v in definition["spec"]["versions"] if v["served"]]
            versions = [msgspec.structs.replace(kind, version=version) for version in served]
            obstacles += [lacks_kind(destination, v) for v in versions if not await destination.serves(v)]
    outside = [each for uid, each in owners.items() if uid not in uids]
    obstacles += await _owner_obstacles(origin, destination, skip, outside)
    obstacles += [
        f"{destination.name} would refuse pods {some(pods, 10)}, whose service account {account} does not move "
        "with them: create it, or delete them"
        for account, pods in sorted(accountless.items())
    ]
    obstacles += await surroundings.missing_needs(origin, destination, used)
    obstacles += await surroundings.callers(origin)
    if "services" in found.counts:
        obstacles += await address_obstacles(origin, destination, options.new_addresses)
    if not options.allow_two_copies:
        obstacles += await two_copies(origin, destination, used)
    return found


async def _owner_obstacles(
    origin: Side, destination: Side, skip: list[str], outside: list[tuple[Resource, str, Json]]
) -> list[str]:
    found, missing = [], []
    for resource, name, owner in outside:
        try:
            await outside_owner(origin, destination, skip, f"{resource} {name}", owner)
        except OwnerStays as error:
            found.append(str(error))
        if not await find_owner(origin, owner):
            missing.append((resource, name, owner))
    if missing:
        await asyncio.sleep(_COLLECTION_SECONDS)  # The owner may have been deleted a moment ago.
    for resource, name, owner in missing:
        metadata = (await origin.get(resource, name) or {}).get("metadata", {})
        still_owned = any(each["uid"] == owner["uid"] for each in metadata.get("ownerReferences") or ())
        if still_owned and not metadata.get("deletionTimestamp"):
            found.append(
                f"{resource} {name} is owned by {owner['kind']} {owner['name']}, which is not in the namespace, so "
                f"the garbage collector of {destination.name} would delete it: remove the owner reference"
            )
    return found


async def refuses_label(side: Side) -> list[str]:
    """A move labels both Namespaces. A policy may refuse every change to one that is older than the policy."""
    metadata = {"labels": {MOVE_LABEL: "check"}}
    try:
        with suppress(NotFound):
            await side.patch(NAMESPACES, side.namespace, {"metadata": metadata}, dry=True)
    except (BadRequest, Forbidden, Invalid) as error:
        return [f"a move must be able to label the Namespace, but {error}"]
    return []


async def occupants(side: Side) -> list[str]:
    """What a move would overwrite or remove, skipped kinds too. What every Namespace holds is no obstacle."""
    if (namespace := await side.get(NAMESPACES, side.namespace)) is None:
        return []
    if namespace["metadata"].get("deletionTimestamp"):
        return [f"the namespace is still being deleted on {side.name}: wait until it is gone"]
    names: dict[str, list[str]] = defaultdict(list)

    def take(resource: Resource, obj: Json) -> None:
        if (str(resource), obj["metadata"]["name"]) != ("serviceaccounts", "default"):
            names[str(resource)].append(obj["metadata"]["name"])

    await take_inventory(side, await side.kinds(await side.silent_groups(), everything=True), take)
    return [
        f"{kind} {some(each, 10)} already exist{'s' if len(each) == 1 else ''} in the namespace on {side.name}"
        for kind, each in sorted(names.items())
    ]


async def left_behind(side: Side, skip: list[str]) -> list[str]:
    """The objects that `skip` keeps out of a copy, and that would be lost with this one."""
    kinds = [kind for kind in await side.kinds(skip, everything=True) if is_skipped(kind, skip)]
    tallies = (await take_inventory(side, kinds)).tallies
    return [
        f"{side.name} holds {count(tally.objects, 'object')} of {kind}, which --skip left out of the move"
        for kind, tally in sorted(tallies.items())
    ]


async def written_since(side: Side, skip: list[str], tallies: dict[str, Tally]) -> list[str]:
    """The writes that a frozen copy has taken since `tallies` were made. There should be none."""
    written = []

    def take(resource: Resource, obj: Json) -> None:
        version = version_number(obj["metadata"].get("resourceVersion", ""))
        if version > tallies.get(str(resource), Tally()).version:
            written.append(f"{resource} {obj['metadata']['name']}")

    now = (await take_inventory(side, await side.kinds(skip), take)).tallies
    for kind, tally in tallies.items():
        skipped = kind in skip or kind.partition(".")[2] in skip
        if not skipped and (gone := tally.objects - now.get(kind, Tally()).objects) > 0:
            written.append(f"the deletion of {gone:,} of {kind}")
    if not written:
        return []
    return [
        f"{side.name} has taken writes since it was frozen, which the other copy lacks: {some(written, 20)}"
    ]
