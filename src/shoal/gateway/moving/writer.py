"""Making one copy equal to its original, in as few writes as the API allows, and verifying what was stored."""

from collections.abc import Callable
from dataclasses import dataclass

from shoal.errors import ShoalError
from shoal.gateway.guards.hidden_namespaces import MOVE_LABEL
from shoal.gateway.moving import portable as forms
from shoal.gateway.moving.record import Options
from shoal.gateway.moving.removal import discard
from shoal.gateway.moving.side import MANAGER, Side
from shoal.kube.errors import AlreadyExists, Invalid
from shoal.kube.resources import Json, Resource

_ADDRESS_FIELDS = ("clusterIP", "nodePort", "NodePort", "ipFamilies")


def is_about_addresses(error: Invalid) -> bool:
    return any(word in field for field, _ in error.fields for word in _ADDRESS_FIELDS)


@dataclass
class Writer:
    """Used for one object."""

    origin: Side
    destination: Side
    options: Options
    move_id: str
    resource: Resource
    original: Json
    translate: Callable[[Json], Json]
    saw_copy: Callable[[Json], None]
    readdressed: bool = False
    changed_field: str | None = None
    """What the destination has changed or dropped, where the options accept that."""

    async def write(self, actual: Json | None) -> Json:
        """Returns the copy. `actual` is the one that exists now."""
        if actual is not None:
            if _is_deleting(actual) and not _is_deleting(self.original):
                await self._discard()
            else:
                try:
                    return await self._complete(await self._addressed(actual), created=False)
                except Invalid:
                    # The original was replaced by one that differs in what cannot be updated.
                    if not self.resource.namespaced:
                        raise
                    await self._check_creatable()
                    await self._discard()
        return await self._complete(await self._addressed(None), created=True)

    def _wanted(self) -> Json:
        wanted = self.translate(forms.portable(self.resource, self.original))
        return forms.without_addresses(wanted) if self.readdressed else wanted

    async def _addressed(self, actual: Json | None) -> Json:
        try:
            return await (self._update(actual) if actual else self._create())
        except Invalid as error:
            if str(self.resource) != "services" or self.readdressed or not is_about_addresses(error):
                raise
            if self.options.new_addresses:
                self.readdressed = True
                return await self._addressed(actual)
            if actual:
                raise
            raise ShoalError(
                f"{error}. With --new-addresses, {self.destination.name} chooses others"
            ) from None

    async def _create(self) -> Json:
        wanted = self._wanted()
        body = forms.for_creation(self.resource, wanted)
        if not self.resource.namespaced:
            body["metadata"]["labels"] = body["metadata"].get("labels", {}) | {MOVE_LABEL: self.move_id}
        actual = await self.destination.create(self.resource, body, _manager(wanted, ""))
        self.saw_copy(actual)
        # It may name its own uid, which is known only now.
        return actual if self._wanted() == wanted else await self._update(actual)

    async def _update(self, actual: Json) -> Json:
        wanted, present = self._wanted(), forms.portable(self.resource, actual)
        if forms.content(self.resource, wanted) == forms.content(self.resource, present):
            return actual
        body = forms.for_update(self.resource, wanted, actual)
        return await self.destination.update(self.resource, body, _manager(wanted, ""))

    async def _complete(self, actual: Json, created: bool) -> Json:
        """A deletion raises the generation, which the status names. Every write changes the managedFields."""
        resource, destination, wanted = self.resource, self.destination, self._wanted()
        name = actual["metadata"]["name"]
        if _is_deleting(self.original) and not _is_deleting(actual) and wanted["metadata"].get("finalizers"):
            finalizers = wanted["metadata"]["finalizers"]
            foreground = "Foreground" if "foregroundDeletion" in finalizers else "Background"
            await destination.delete(resource, actual, "Orphan" if "orphan" in finalizers else foreground)
            actual = await destination.client.get(resource, name, destination.namespace)
        if not created and _has_own_status(resource, actual):
            wanted.pop("status", None)
        elif "status" in resource.subresources and wanted.get("status") != self._status(actual):
            body = actual | {"status": forms.status_for(wanted, actual)}
            actual = await destination.update(resource, body, _manager(wanted, "status"), "status")
        if forms.managers(wanted) != forms.managers(actual):
            # A write that changes nothing else stores them as given. A list of one empty entry clears them.
            entries = wanted["metadata"].get("managedFields") or [{}]
            metadata = {"managedFields": entries, "resourceVersion": actual["metadata"]["resourceVersion"]}
            actual = await destination.patch(resource, name, {"metadata": metadata})
        self._verify(wanted, actual)
        return actual

    def _status(self, actual: Json) -> object:
        return forms.portable(self.resource, actual).get("status")

    def _verify(self, wanted: Json, actual: Json) -> None:
        wanted["metadata"].pop("managedFields", None)
        self.changed_field = forms.first_loss(wanted, forms.portable(self.resource, actual))
        if self.changed_field and not self.options.accept_changes:
            raise ShoalError(
                f"{self.destination.name} has changed or dropped {self.changed_field} of {self.resource} "
                f"{actual['metadata']['name']}. Compare its CRD and its mutating admission with "
                f"{self.origin.name}'s, or accept that with --accept-changes"
            )

    async def _check_creatable(self) -> None:
        """Raises unless only the present copy is in the way of a new one."""
        wanted = self._wanted()
        wanted = forms.without_addresses(wanted) if str(self.resource) == "services" else wanted
        try:
            await self.destination.create(self.resource, forms.for_creation(self.resource, wanted), dry=True)
        except AlreadyExists:
            return

    async def _discard(self) -> None:
        await discard(self.destination, self.origin, self.resource, self.original["metadata"]["name"])


def _is_deleting(obj: Json) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def _has_own_status(resource: Resource, copy: Json) -> bool:
    """A quota's is kept up to date even behind a fence. A load balancer's address would never be put back."""
    if str(resource) in ("services", "ingresses.networking.k8s.io"):
        return bool(copy.get("status", {}).get("loadBalancer"))
    return str(resource) == "resourcequotas"


def _manager(wanted: Json, subresource: str) -> str:
    """Writing under the original's only manager gives the same managedFields, which saves a write."""
    entries = wanted["metadata"].get("managedFields") or ()
    names = [e.get("manager") for e in entries if e.get("subresource", "") == subresource]
    return str(names[0] or MANAGER) if names else MANAGER
