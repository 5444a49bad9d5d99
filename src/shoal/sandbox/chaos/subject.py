"""The operator under test: what it needs installed, and which objects each controller must reconcile."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice

import msgspec

from shoal.errors import InputError
from shoal.kube.client import Client
from shoal.kube.errors import AlreadyExists, ApiError, NotFound, UnknownResource
from shoal.kube.resources import Json, Resource
from shoal.manifests.crds import crds, defined
from shoal.runtime.api.declarations import Declaration
from shoal.runtime.api.kinds import decoder
from shoal.runtime.api.operator import Operator, declared_by
from shoal.runtime.cache.only import Only
from shoal.runtime.cache.sources import resolve, resolve_related
from shoal.runtime.wiring import finalizer_name
from shoal.sandbox.chaos.evidence import WorkItem
from shoal.sandbox.chaos.manifests import Manifest
from shoal.sharding.buckets import shorten

DEEP = "shoal-chaos-deep"
"""The name of the too deeply nested object. It must harm no other, but nobody has to reconcile it."""
NOT_DEEP = f"metadata.name!={DEEP}"
_SERVED_WITHIN = 30.0
_OBJECTS_PER_NAMESPACE = 4


def key_of(obj: Json) -> str:
    return f"{obj['metadata'].get('namespace', '')}/{obj['metadata']['name']}"


@dataclass(frozen=True)
class Controller:
    declaration: Declaration
    resource: Resource
    owns: tuple[Resource, ...]
    finalizer: str

    @property
    def name(self) -> str:
        return self.declaration.name

    def finalizes(self, obj: Json) -> bool:
        return bool(self.declaration.finalize) and self.finalizer in obj["metadata"].get("finalizers", ())

    def is_called_for(self, obj: Json) -> bool:
        raw = msgspec.json.encode(obj)
        try:
            decoder(self.declaration.kind)(raw)
        except msgspec.ValidationError:
            return False
        declared = self.declaration
        chosen = not declared.only or Only(declared.kind, declared.only).accepts(key_of(obj), raw)
        if "deletionTimestamp" not in obj["metadata"]:
            return bool(declared.reconcile and chosen)
        return self.finalizes(obj) or bool(declared.deleting and declared.reconcile and chosen)

    def may_ignore(self, old: Json, new: Json) -> bool:
        when = self.declaration.when
        # Unless it runs with `--filter client` or `only=`, a replica shows missing labels as an empty map.
        for with_labels in (False, True):
            decode = decoder(self.declaration.kind, with_labels)
            with suppress(Exception):  # A predicate that fails lets the change through.
                if when and not when(*(decode(msgspec.json.encode(obj)) for obj in (old, new))):
                    return True
        return False


@dataclass(frozen=True)
class Sample:
    resource: Resource
    manifest: Manifest
    object: Json


@dataclass(frozen=True)
class Subject:
    """The operator under test, and its sample objects."""

    operator: Operator
    controllers: list[Controller]
    samples: list[Sample]

    def controllers_of(self, resource: Resource) -> list[Controller]:
        return [c for c in self.controllers if str(c.resource) == str(resource)]

    async def objects_of(self, client: Client, controller: Controller) -> list[Json]:
        """The objects that the controller must reconcile. The server applies its selectors."""
        declared, resource = controller.declaration, controller.resource
        namespaces = self.operator.namespaces if resource.namespaced else ()
        fields = ",".join(filter(None, (declared.fields, NOT_DEEP)))
        return [
            obj
            for namespace in namespaces or (None,)
            for obj in await client.list(resource, namespace, labels=declared.labels, fields=fields)
            if controller.is_called_for(obj)
        ]

    async def work_items(self, client: Client) -> list[WorkItem]:
        return [
            WorkItem(controller.name, key_of(obj), obj["metadata"]["uid"])
            for controller in self.controllers
            for obj in await self.objects_of(client, controller)
        ]


async def install(client: Client, operator: Operator, manifests: Sequence[Manifest], objects: int) -> Subject:
    """Applies all but the samples, which it multiplies to `objects` and leaves to be created."""
    others = await install_definitions(client, [*_generated_crds(operator, manifests), *manifests])
    controllers = [
        await _controller(client, operator, declared) for declared in declared_by(operator).controllers
    ]
    primaries = {str(controller.resource) for controller in controllers}
    home = next(iter(operator.namespaces), "default")
    samples: list[Sample] = []
    supporting: list[Sample] = []
    for manifest in others:
        sample = await place(client, manifest, home)
        if str(sample.resource) in primaries:
            samples.append(sample)
        else:
            supporting.append(sample)
            await apply_manifest(client, manifest, sample.object)
    if not samples:
        raise InputError(f"the manifests hold no sample of {' or '.join(sorted(primaries))}: add one with -f")
    if operator.by == "namespace":
        # One namespace is one bucket, which most faults would not move.
        copies = objects // max(len(samples), _OBJECTS_PER_NAMESPACE) - 1
        for copy in spread([*supporting, *samples], operator.namespaces, copies):
            await _make_namespace(client, copy.manifest, copy.object["metadata"]["namespace"])
            if str(copy.resource) in primaries:
                samples.append(copy)
            else:
                await apply_manifest(client, copy.manifest, copy.object)
    return Subject(operator, controllers, multiply(samples, objects))


def _generated_crds(operator: Operator, manifests: Sequence[Manifest]) -> list[Manifest]:
    """The CRDs of the operator's classes, where the manifests have none."""
    given = {
        m.object["metadata"]["name"] for m in manifests if m.object["kind"] == "CustomResourceDefinition"
    }
    if not (missing := defined(operator, every=True).keys() - given):
        return []
    generated = crds(operator, every=True)
    return [
        Manifest("the operator's classes", crd) for crd in generated if crd["metadata"]["name"] in missing
    ]


def spread(originals: Sequence[Sample], watched: Sequence[str], copies: int) -> list[Sample]:
    """Copies of each namespace's objects in new namespaces, or in those of the `watched` that have none.

    They keep their names, since they may refer to each other.
    """
    namespaced = [sample for sample in originals if sample.resource.namespaced]
    used = list(dict.fromkeys(sample.object["metadata"]["namespace"] for sample in namespaced))
    if watched:
        empty = [name for name in dict.fromkeys(watched) if name not in used]
        moves = list(zip(cycle(name for name in used if name in watched), empty[: max(copies, 0)]))
    else:
        moves = [(name, shorten(f"{name}-copy-{number}")) for number in range(copies) for name in used]
    return [
        replace(sample, object=sample.object | {"metadata": sample.object["metadata"] | {"namespace": new}})
        for old, new in moves
        for sample in namespaced
        if sample.object["metadata"]["namespace"] == old
    ]


async def install_definitions(client: Client, manifests: Sequence[Manifest]) -> list[Manifest]:
    """Applies the CRDs, waits until they are served, and returns the other manifests."""
    definitions = [m for m in manifests if m.object["kind"] == "CustomResourceDefinition"]
    for manifest in definitions:
        await apply_manifest(client, manifest, manifest.object)
    for manifest in definitions:
        await _served(client, manifest)
    return [manifest for manifest in manifests if manifest not in definitions]


async def place(client: Client, manifest: Manifest, home: str) -> Sample:
    """Finds the object's kind, and makes its namespace, which is `home` if it names none."""
    try:
        resource = await client.resource_of(manifest.object)
    except UnknownResource as error:
        raise InputError(f"{manifest}: {error} Add it with -f") from None
    metadata = dict(manifest.object["metadata"])
    namespace = metadata.pop("namespace", home)
    if resource.namespaced:
        metadata["namespace"] = namespace
        await _make_namespace(client, manifest, namespace)
    return Sample(resource, manifest, manifest.object | {"metadata": metadata})


def multiply(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Each sample under its own name, since others may refer to it, and then copies in turn."""
    made = {(str(sample.resource), key_of(sample.object)): sample for sample in samples}
    originals = list(made.values())
    for number, sample in enumerate(islice(cycle(originals), count + len(originals))):
        if len(made) >= count:
            break
        metadata = sample.object["metadata"]
        name = f"{metadata['name'][:52].rstrip('.-')}-{number}"
        copy = Sample(
            sample.resource, sample.manifest, sample.object | {"metadata": metadata | {"name": name}}
        )
        made.setdefault((str(copy.resource), key_of(copy.object)), copy)
    return list(made.values())


async def _controller(client: Client, operator: Operator, declared: Declaration) -> Controller:
    try:
        resource = await resolve(client, declared.kind)
        others = [await resolve_related(client, each) for each in declared.related]
    except UnknownResource as error:
        raise InputError(f'the controller "{declared.name}" cannot run: {error} Add it with -f') from None
    owns = tuple(filter(None, others[: len(declared.owns)]))
    return Controller(declared, resource, owns, finalizer_name(operator.name, declared.name))


async def apply_manifest(client: Client, manifest: Manifest, obj: Json) -> None:
    try:
        await client.apply(obj, manager="shoal-chaos")
    except (ApiError, UnknownResource, InputError) as error:
        raise InputError(f"{manifest}: {error}") from None


async def _make_namespace(client: Client, manifest: Manifest, name: str) -> None:
    try:
        with suppress(AlreadyExists):
            await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    except ApiError as error:
        raise InputError(f"{manifest}: {error}") from None


async def _served(client: Client, definition: Manifest) -> None:
    deadline = time.monotonic() + _SERVED_WITHIN
    while True:
        try:
            await client.list(definition.object["metadata"]["name"])
            return
        except (UnknownResource, NotFound):
            if time.monotonic() > deadline:
                raise InputError(f"{definition} is not served: check its names and versions") from None
            await asyncio.sleep(0.1)
