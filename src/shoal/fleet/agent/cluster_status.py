"""The member's part of its Cluster's status: version, zones, room, pod ranges and its token's life."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from shoal.fleet import names
from shoal.fleet.agent.member import Member
from shoal.fleet.tokens import life_of
from shoal.kube.client import Client
from shoal.kube.resources import Json


def _seconds_since(stamp: object) -> float:
    try:
        return max(time.time() - datetime.fromisoformat(str(stamp)).timestamp(), 0.0)
    except ValueError:
        return float("inf")


class ClusterStatusReporter:
    def __init__(
        self,
        member: Member,
        hub: Client,
        cluster: str,
        interval: float,
        checks: bool,
        exporting: Callable[[], bool],
        token: Callable[[], str],
    ) -> None:
        self._member = member
        self._hub = hub
        self._cluster = cluster
        self._interval = interval
        self._checks = checks
        self._exporting = exporting
        self._token = token
        self._told: Json = {}
        self._looked_at: tuple[object, ...] | None = None
        self._quiet_until = 0.0

    async def recall(self) -> None:
        """Asks the hub what it has been told and when, so that a restart neither repeats nor hurries a report."""
        self._told = (await self._hub.get(names.CLUSTERS, self._cluster)).get("status") or {}
        self._looked_at = None
        self._quiet_until = time.monotonic() + self._interval - _seconds_since(self._told.get("roomAt"))

    async def report(self, version: str) -> None:
        nodes = self._member.nodes
        token = msgspec.to_builtins(life_of(self._token()))
        state = nodes.changes, version, token
        if state == self._looked_at or (time.monotonic() < self._quiet_until and not self._urgent()):
            return
        regions, zones = nodes.places()
        room = msgspec.to_builtins(nodes.room())
        facts = {"version": version, "regions": regions or None, "zones": zones or None, "room": room}
        facts |= {"podRanges": nodes.pod_ranges() or None, "checks": self._checks, "token": token}
        if any(self._told.get(name) != value for name, value in facts.items()):
            stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            patch = {"status": facts | {"roomAt": stamp}}
            await self._hub.patch(names.CLUSTERS, self._cluster, patch, subresource="status")
            self._told = facts
            self._quiet_until = time.monotonic() + self._interval
        self._looked_at = state

    def _urgent(self) -> bool:
        """The hub publishes no endpoint on a node whose range it has not heard of."""
        ranges = self._exporting() and self._member.nodes.pod_ranges() != (self._told.get("podRanges") or [])
        return ranges or self._told.get("checks", self._checks) != self._checks
