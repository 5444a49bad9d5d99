"""Whether a namespace's Services can keep their addresses and node ports."""

from contextlib import suppress
from dataclasses import replace

from shoal.gateway.moving.side import Side
from shoal.gateway.moving.writer import is_about_addresses
from shoal.kube.cleanup import for_each
from shoal.kube.errors import ApiError, Invalid
from shoal.kube.resources import SERVICES, Json


def _allocated(spec: Json) -> set[str]:
    ports = [spec.get("healthCheckNodePort"), *(port.get("nodePort") for port in spec.get("ports") or ())]
    addresses = {f"cluster IP {ip}" for ip in spec.get("clusterIPs") or () if ip != "None"}
    return addresses | {f"node port {port}" for port in ports if port}


def _chosen(spec: Json) -> set[str]:
    ips = filter(None, [spec.get("loadBalancerIP"), *(spec.get("externalIPs") or ())])
    return {f"address {ip}:{p['port']}/{p['protocol']}" for ip in ips for p in spec.get("ports") or ()}


async def address_obstacles(origin: Side, destination: Side, may_change: bool) -> list[str]:
    """With `may_change`, only the addresses that no cluster allocates can be in the way."""
    specs: dict[str, Json] = {}
    await origin.each(SERVICES, lambda service: specs.update({service["metadata"]["name"]: service["spec"]}))
    wanted = {
        a: name for name, s in specs.items() for a in _chosen(s) | (set() if may_change else _allocated(s))
    }
    found: list[str] = []
    remedy = f"With --new-addresses, {destination.name} chooses others"

    def take(service: Json) -> None:
        metadata, spec = service["metadata"], service["spec"]
        if metadata["namespace"] == destination.namespace:
            specs.pop(metadata["name"], None)  # It is a copy already.
            return
        for address in (_allocated(spec) | _chosen(spec)) & wanted.keys():
            specs.pop(wanted[address], None)
            found.append(
                f"the {address} of services {wanted[address]} is in use on {destination.name}, by "
                f"{metadata['namespace']}/{metadata['name']}. "
                + (remedy if address in _allocated(spec) else "Change one of them")
            )

    async def try_out(name: str) -> None:
        """Only the server knows its ranges. The namespace is not there yet, so the dry run is in `default`."""
        body = {"metadata": {"name": "shoal-move-check"}, "spec": specs[name]}
        with suppress(ApiError):
            try:
                await replace(destination, namespace="default").create(SERVICES, body, dry=True)
            except Invalid as error:
                if is_about_addresses(error):
                    found.append(f"services {name} cannot keep its address: {error.fields[0][1]}. {remedy}")

    if wanted:
        await destination.each(SERVICES, take, everywhere=True)
    if not may_change:
        await for_each([name for name, spec in specs.items() if _allocated(spec)], try_out)
    return sorted(found)


async def balancers(side: Side) -> dict[str, set[str]]:
    """By Service, the addresses that a load balancer has given it."""
    found = {}

    def take(service: Json) -> None:
        if ingress := service.get("status", {}).get("loadBalancer", {}).get("ingress"):
            found[service["metadata"]["name"]] = {
                each.get("ip") or each.get("hostname", "") for each in ingress
            }

    await side.each(SERVICES, take)
    return found
