"""Works out one adoption. It asks the members twice: what they have, and then what taking it would change."""

import uuid
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from shoal.errors import InputError
from shoal.fleet.admin.install import find
from shoal.fleet.adoption.asking import ask
from shoal.fleet.adoption.plan import Findings, Plan, foreign
from shoal.fleet.assignment import AssignmentSpec, SecretCopy, Share
from shoal.fleet.hub.content import template_of
from shoal.fleet.packaging.applying import Prepared, next_of, secret_after
from shoal.fleet.packaging.ownership import RUN_PODS
from shoal.fleet.parts import parts_of
from shoal.fleet.preview.forecast import Forecast, Forecaster, as_stored
from shoal.fleet.scheduling.everywhere import goes_everywhere
from shoal.fleet.scheduling.selecting import matches
from shoal.fleet.scheduling.sites import State
from shoal.fleet.workload import Adoption
from shoal.kube.client import Client
from shoal.kube.errors import Forbidden
from shoal.kube.resources import SECRETS, Json

_UNREACHABLE = (State.PENDING, State.SILENT, State.FAILED)


async def plan_all(hub: Client, prepared: list[Prepared]) -> list[Plan]:
    try:
        forecaster = await Forecaster.of(hub)
        return [await _plan(hub, forecaster, each) for each in prepared]
    except Forbidden as error:
        raise InputError(f"--adopt needs the rights of the hub's administrator: {error}") from None


async def _plan(hub: Client, forecaster: Forecaster, given: Prepared) -> Plan:
    package = given.package
    surroundings = await forecaster.surroundings(package.namespace, package.name)
    plain = forecaster.forecast(as_stored(given.wanted, given.live), *surroundings)
    if plain.decision.behind or any(each.ahead for each in plain.seen.holdings.values()):
        raise InputError(
            f"members hold a Workload {package.name} that this hub has lost. Apply it without --adopt first"
        )
    questions = {name: _question(plain, name) for name in _candidates(plain)}
    found = await ask(hub, questions, {})
    parts = {part.key for part in parts_of(plain.seen.workload)}
    adoptions = {name: _adoption(name, found, parts) for name in found if foreign(found[name])}
    if not adoptions:
        return Plan(given, plain, {}, found, {})

    package = replace(package, totals=_totals(plain, found), adoptions=list(adoptions.values()))
    forecast = forecaster.forecast(as_stored(next_of(package, given.live), given.live), *surroundings)
    # A member that would get nothing keeps its objects, as someone else's.
    receivers = forecast.decision.settled.clusters if forecast.decision.settled else {}
    package = replace(package, adoptions=[each for name, each in adoptions.items() if name in receivers])
    prepared = Prepared(package, given.live, next_of(package, given.live))
    forecaster.keep(forecast)
    comparisons = {
        name: msgspec.structs.replace(
            _question(forecast, name),
            inspection="compare",
            shares=allotment.shares,
            budgets=allotment.budgets,
            spread_zones=allotment.spread_zones,
            adoption=adoptions.get(name),
        )
        for name, allotment in receivers.items()
        if name in questions
    }
    compared = await ask(hub, comparisons, await _secrets(hub, prepared))
    return Plan(prepared, forecast, adoptions, found, compared)


def _candidates(forecast: Forecast) -> list[str]:
    """The members that may have the workload. Each must answer, since any of them may be running it."""
    seen, placement = forecast.seen, forecast.seen.workload.spec.placement
    excluded = {each.name for each in placement.clusters if each.max == 0}
    sites = [
        site
        for name, site in sorted(seen.sites.items())
        if site.state is not State.TERMINATED
        and name not in excluded
        and matches(placement.cluster_selector, site.labels)
    ]
    for site in sites:
        if site.state in _UNREACHABLE or site.name in seen.silent:
            state = "silent" if site.name in seen.silent else site.state
            raise InputError(
                f"{site.name} is {state}, so what it runs cannot be adopted. Wait until it is running, "
                f"or leave it out with --selector or --cluster {site.name},max=0"
            )
    return [site.name for site in sites]


def _question(forecast: Forecast, cluster: str) -> AssignmentSpec:
    seen, workload = forecast.seen, forecast.seen.workload
    content = template_of(workload.spec, 0).content_for(cluster, seen.sites[cluster].labels)
    return AssignmentSpec(
        workload.metadata.namespace,
        workload.metadata.name,
        manifests=content.manifests,
        patches=content.patches,
        shares=[Share(part.key, 0) for part in parts_of(workload)],
        secrets=[SecretCopy(name, "", "") for name in content.secrets],
        allow_namespaces=seen.tenancy.namespaces,
        allow_cluster_wide=seen.tenancy.cluster_wide,
        inspection="find",
    )


def _adoption(cluster: str, found: Findings, parts: set[str]) -> Adoption:
    theirs = foreign(found[cluster])
    replicas = {each.key: each.numbers.get("replicas", 1) for each in theirs if each.key in parts}
    running = [
        each
        for each in found[cluster]
        if not each.hook and (each.key in parts or each.key.split("/")[0] in RUN_PODS)
    ]
    installed = any(each.state == "foreign" for each in running) or not running
    return Adoption(cluster, uuid.uuid4().hex[:12], [each.uid for each in theirs], replicas, installed)


def _totals(forecast: Forecast, found: Findings) -> dict[str, dict[str, int]]:
    """By object and field: the Workload's number with which each member keeps its own."""
    adopted = {each.key for findings in found.values() for each in foreign(findings)}
    values: dict[tuple[str, str], list[int]] = defaultdict(list)
    for cluster, findings in found.items():
        holding = forecast.seen.holdings.get(cluster)
        for each in findings:
            for field, value in each.numbers.items() if each.key in adopted else ():
                if each.state == "own" and holding and each.key in holding.shares:
                    value = holding.staying(each.key)  # Replicas that are moving must not count twice.
                values[each.key, field].append(value)
    totals: dict[str, dict[str, int]] = defaultdict(dict)
    for (key, field), numbers in values.items():
        if not goes_everywhere(forecast.seen.workload):
            totals[key][field] = sum(numbers)
        elif len(set(numbers)) == 1:
            totals[key][field] = numbers[0]
    return dict(totals)


async def _secrets(hub: Client, prepared: Prepared) -> Mapping[str, Json]:
    """As they would be on the hub after the apply."""
    package = prepared.package
    secrets = {each["metadata"]["name"]: each for each in package.secrets}
    for name in prepared.wanted["spec"].get("secrets", ()):
        stored = await find(hub, SECRETS, name, package.namespace)
        if secret := (secret_after(stored, secrets[name]) if name in secrets else stored):
            secrets[name] = secret
    return secrets
