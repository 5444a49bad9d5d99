"""The `crds` part of `shoal manifests`: the operator's definitions, checked against the cluster's."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from shoal.errors import InputError
from shoal.kube.errors import ConfigError, KubeError
from shoal.kube.resources import Json
from shoal.manifests.catalog import Catalog
from shoal.manifests.crds import crds, defined
from shoal.manifests.differences import converts, pruned, storage_of, versions_of
from shoal.manifests.install import Install
from shoal.manifests.takeover import ForeignCrdError, decide
from shoal.report.words import count, some
from shoal.runtime.admission.configurations import conversion_stanza
from shoal.runtime.api.kinds import definition_of
from shoal.runtime.api.operator import Operator, declared_by
from shoal.runtime.api.versions import by_crd


@dataclass(frozen=True)
class CrdOptions:
    classes: Sequence[type]
    """Every resource class that the operator's file declares or imports."""
    every: bool
    replace: Collection[str]
    offline: bool


def definitions(
    operator: Operator, install: Install, catalog: Catalog, options: CrdOptions, note: Callable[[str], None]
) -> list[Json]:
    wanted = crds(operator, every=options.every, classes=options.classes)
    for crd in wanted:
        if (name := crd["metadata"]["name"]) in by_crd(declared_by(operator).conversions):
            crd["spec"]["conversion"] = conversion_stanza(
                operator.name, install.namespace, name, install.webhook_url
            )
    installed = [None] * len(wanted) if options.offline or not wanted else _installed(wanted, catalog)
    found = []
    for crd, old in zip(wanted, installed, strict=True):
        name = crd["metadata"]["name"]
        try:
            decision = decide(crd, old, operator.name, replace=name in options.replace)
        except InputError as error:
            # --all-crds only needs every kind to be defined, and the installed CRD does that.
            if not options.every or (name in defined(operator) and not isinstance(error, ForeignCrdError)):
                raise
            note(f"left out a CRD: {error}")
            continue
        if decision.note:
            note(decision.note)
        if decision.printed:
            found.append(decision.printed)
    if found:
        note(f"printed {count(len(found), 'CRD')}: {_names(found)}")
    for text in (*_unstored(found), *_unnamed(wanted, options.classes)):
        note(text)
    return found


def _installed(wanted: list[Json], catalog: Catalog) -> Sequence[Json | None]:
    try:
        return catalog.installed(wanted)
    except (ConfigError, KubeError) as error:
        raise InputError(
            f"cannot check whether {_names(wanted)} would replace someone else's CRD "
            f"(pass --offline to print without that check): {error}"
        ) from None


def _unstored(found: list[Json]) -> Iterator[str]:
    for crd in (each for each in found if not converts(each)):
        versions, storage = versions_of(crd), storage_of(crd)
        for name, version in versions.items():
            if lost := pruned(versions[storage], version):
                yield (
                    f"{crd['metadata']['name']} is stored as {storage}, with no conversion, "
                    f"so {some(lost, 3)} of {name} will not be kept"
                )


def _unnamed(wanted: list[Json], classes: Sequence[type]) -> Iterator[str]:
    kinds = {(crd["spec"]["group"], crd["spec"]["names"]["kind"]) for crd in wanted}
    groups = {group for group, _ in kinds}
    for it in map(definition_of, classes):
        if it.define and it.group in groups and (it.group, it.kind) not in kinds:
            yield f"left out {it.kind} ({it.api_version}), which no decorator names. Add it to uses= to define it"


def _names(found: list[Json]) -> str:
    return ", ".join(crd["metadata"]["name"] for crd in found)
