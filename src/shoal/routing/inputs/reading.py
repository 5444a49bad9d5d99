"""From Services and EndpointSlices to plain data."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from shoal.errors import InputError
from shoal.kube.selector_parsing import selector_object
from shoal.kube.selectors import selector_text
from shoal.names import DNS_LABEL, MANAGED_BY
from shoal.routing.inputs.settings import MAX_LIMIT
from shoal.routing.policy import annotations_of
from shoal.routing.situation import Endpoint, Port, Preferences, Slice
from shoal.topology.places import Place

SLICE_CONTROLLER = "endpointslice-controller.k8s.io"

ENABLED = "routing.shoal.dev/enabled"
PREFER = "routing.shoal.dev/prefer"
MAX_OVERLOAD = "routing.shoal.dev/max-overload"
CLIENTS = "routing.shoal.dev/clients"
DEMAND = "routing.shoal.dev/demand"
TRIALS = "routing.shoal.dev/trials"

MAX_SELECTOR_LENGTH = 1024
_PERCENT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{0,9})?)\s*%?")
_NOWHERE = Place()


class Clients(NamedTuple):
    """The pods that call a Service."""

    namespace: str
    selector: str


def slice_of(slice: Mapping[str, Any], places: Mapping[str, Place]) -> Slice:
    """`places` has each node's place, by name. It adds what a slice does not say: region and sub-zone."""
    metadata = slice.get("metadata") or {}
    return Slice(
        name=metadata.get("name", ""),
        family=slice.get("addressType", ""),
        managed=(metadata.get("labels") or {}).get(MANAGED_BY) == SLICE_CONTROLLER,
        ports=tuple(
            Port(port.get("name") or "", port["port"], port.get("protocol") or "TCP")
            for port in slice.get("ports") or ()
            if port.get("port")
        ),
        endpoints=tuple(_endpoint(each, places) for each in slice.get("endpoints") or ()),
    )


def _endpoint(endpoint: Mapping[str, Any], places: Mapping[str, Place]) -> Endpoint:
    node = endpoint.get("nodeName") or ""
    known = places.get(node, _NOWHERE)
    # The slice's own zone comes first, so that whoever reads it without the Nodes finds the same one.
    zone = endpoint.get("zone") or known.zone
    hints, target = endpoint.get("hints") or {}, endpoint.get("targetRef") or {}
    return Endpoint(
        # kube-proxy uses only the first address, and takes an unknown readiness for ready.
        address=(endpoint.get("addresses") or ("",))[0],
        place=known if known.node and zone == known.zone else Place(zone=zone, node=node),
        ready=(endpoint.get("conditions") or {}).get("ready") is not False,
        zones=tuple(hint.get("name", "") for hint in hints.get("forZones") or ()),
        nodes=tuple(hint.get("name", "") for hint in hints.get("forNodes") or ()),
        pod=f"{target['name']}/{target.get('uid', '')}" if target.get("name") else "",
    )


def preferences_of(service: Mapping[str, Any]) -> Preferences:
    annotations = annotations_of(service)
    errors = []

    enabled = annotations.get(ENABLED, "true").strip().lower()
    if enabled not in ("true", "false"):
        # Whoever wrote "no" or "off" must not be routed against their will.
        errors.append(f'{ENABLED} is {_shown(enabled)}, which is taken as "false": write "true" or "false"')

    prefer = annotations.get(PREFER, "zone").strip().lower()
    if prefer not in ("zone", "node"):
        errors.append(f'{PREFER} is ignored: write "zone" or "node", not {_shown(prefer)}')

    limit = None
    if MAX_OVERLOAD in annotations:
        try:
            limit = parse_limit(annotations[MAX_OVERLOAD])
        except InputError as error:
            errors.append(f"{MAX_OVERLOAD} is ignored: {error}")

    clients = annotations.get(CLIENTS, "").strip()
    if CLIENTS in annotations:
        try:
            clients_of(clients, "")
        except InputError as error:
            errors.append(f"{CLIENTS} is ignored: {error}")
            clients = ""

    demand = annotations.get(DEMAND, "").strip().lower()
    cores = {"cores": True, "measured": False}.get(demand)
    if DEMAND in annotations and cores is None:
        errors.append(f'{DEMAND} is ignored: write "measured" or "cores", not {_shown(demand)}')

    off_peak = annotations.get(TRIALS, "").strip().lower() == "off-peak"
    if TRIALS in annotations and not off_peak:
        errors.append(f'{TRIALS} is ignored: write "off-peak", not {_shown(annotations[TRIALS])}')

    return Preferences(enabled != "true", prefer == "node", limit, clients, tuple(errors), cores, off_peak)


def parse_limit(text: str) -> float:
    """The fraction in a percentage, written `30` or `30%`."""
    match = _PERCENT.fullmatch(text.strip())
    if not match or float(match[1]) > MAX_LIMIT * 100:
        raise InputError(
            f"{_shown(text)} is not a percentage from 0 to {MAX_LIMIT * 100:.0f}: write it like 20"
        )
    return float(match[1]) / 100


def clients_of(text: str, own_namespace: str) -> Clients:
    """Reads `[NAMESPACE/]SELECTOR`."""
    if len(text) > MAX_SELECTOR_LENGTH:
        raise InputError(f"it is longer than {MAX_SELECTOR_LENGTH} characters")
    namespace, selector = _split(text)
    return Clients(namespace or own_namespace, selector)


@lru_cache(maxsize=1024)
def _split(text: str) -> Clients:
    # A label key may hold a slash too. Its prefix is a domain, with a dot, which no namespace has.
    head, slash, rest = text.partition("/")
    namespace, selector = (head, rest) if slash and (not head or DNS_LABEL.fullmatch(head)) else ("", text)
    # Parsed and written again, so that the server gets only a selector and equal ones share a watch.
    terms = selector_object(selector).get("matchExpressions", [])
    if not terms and not namespace:
        raise InputError("it selects nothing: write it like app=web or shop/app=web")
    ordered = sorted(terms, key=lambda term: (term["key"], term["operator"]))
    return Clients(namespace, selector_text({"matchExpressions": ordered}))


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
