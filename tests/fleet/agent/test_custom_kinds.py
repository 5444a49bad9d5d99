"""Custom objects' health in the shapes that public projects give it, and which of them are divided."""

from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.errors import InputError
from shoal.fleet.agent.custom_kinds import CustomKind, Scale
from shoal.fleet.agent.health import IGNORE, health_of
from shoal.fleet.agent.progress import custom_part_readiness
from shoal.fleet.agent.rendering import render
from shoal.fleet.assignment import Share
from shoal.fleet.dividing import DIVIDE, mark_of
from shoal.fleet.packaging.files import Found
from shoal.fleet.packaging.merging import merged
from shoal.fleet.packaging.package import Choices, package
from shoal.fleet.parts import parts_of
from shoal.fleet.workload import Workload
from tests.fleet.agent.examples import annotated, deployment, manifest, spec_of

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ARGO = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
ROLLOUT = deployment() | ARGO
DATABASE = manifest("postgresql.cnpg.io/v1", "Cluster", "db", spec={"instances": 3})


def condition(type, status, reason="", **fields):
    return {"type": type, "status": status, "reason": reason, **fields}


def live(*conditions, kind=None, generation=2, **status):
    head = kind or {"apiVersion": "example.com/v1", "kind": "Toy"}
    return head | {"metadata": {"generation": generation}, "status": {"conditions": [*conditions], **status}}


RECONCILING = live(
    condition("Reconciling", "True", "Progressing"), condition("Ready", "Unknown"), observedGeneration=2
)


@pytest.mark.parametrize(
    ("obj", "trouble", "failed"),
    [
        (live(), "", False),
        (live(condition("Ready", "True"), observedGeneration=1), "has not seen", False),
        (live(condition("Ready", "True", observedGeneration=1)), "has not seen", False),
        (live(condition("Ready", "False", "DoesNotExist", observedGeneration=2)), "DoesNotExist", False),
        (live(condition("Ready", "False", "Old", observedGeneration=1)), "has not seen", False),
        (
            live(condition("Ready", "False", "Build", observedGeneration=2), observedGeneration=-1),
            "Build",
            False,
        ),
        (live(condition("Ready", "True"), condition("Stalled", "True", "Retries")), "Retries", True),
        (RECONCILING, "Progressing", False),
        (live(condition("Available", "False")), "Available is False", False),
        (live(observedGeneration=1) | {"spec": {"suspend": True}}, "", False),
        (annotated(live(condition("Ready", "False")), {IGNORE: "true"}), "", False),
        (live(kind=ARGO), "has not seen", False),
        (live(kind=ARGO, phase="Healthy", observedGeneration="1"), "has not seen", False),
        (live(kind=ARGO, phase="Healthy", observedGeneration="2"), "", False),
        (
            live(condition("Available", "True"), kind=ARGO, phase="Paused", observedGeneration="2"),
            "Paused",
            False,
        ),
        (
            live(kind=ARGO, phase="Degraded", message="Aborted", observedGeneration="2"),
            "Degraded: Aborted",
            True,
        ),
    ],
)
def test_health_follows_the_conventions(obj, trouble, failed):
    health = health_of(obj, None, NOW)
    assert trouble in health.trouble and (bool(health.trouble), health.failed) == (bool(trouble), failed)


def test_a_periodic_reconcile_keeps_a_failure_and_is_noted_after_success():
    def failing(seconds):
        return live(condition("Ready", "False", message=f"timeout after {seconds}s"), observedGeneration=2)

    first = health_of(failing(30.1), None, NOW)
    assert health_of(failing(30.2), health_of(RECONCILING, first, NOW), NOW) == first
    ready = health_of(live(condition("Ready", "True"), observedGeneration=2), None, NOW)
    assert health_of(RECONCILING, ready, NOW).rechecked_at == NOW
    assert health_of(RECONCILING | {"metadata": {"generation": 3}}, ready, NOW).rechecked_at is None


WORDS = st.sampled_from(
    [
        "conditions",
        "type",
        "status",
        "Ready",
        "True",
        "observedGeneration",
        "phase",
        "replicas",
        "readyReplicas",
    ]
)
ANYTHING = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=8,
)


@given(ANYTHING, ANYTHING, st.sampled_from([None, ARGO]))
def test_a_status_of_any_shape_can_be_read(status, spec, kind):
    obj = live(kind=kind) | {"status": status, "spec": spec}
    found = custom_part_readiness("part", 3, obj, 1, health_of(obj, None, NOW), CustomKind(), (), 0)
    assert found.progress.ready >= 0


@pytest.mark.parametrize(
    ("status", "ready", "done"),
    [
        ({"replicas": 3, "updatedReplicas": 3, "readyReplicas": 3}, 3, True),
        ({"replicas": 3, "updatedReplicas": 3}, 0, False),
        ({"replicas": 3, "readyReplicas": 3}, 0, False),
        ({"replicas": 4, "updatedReplicas": 1, "readyReplicas": 3}, 0, False),
        ({"replicas": 3, "updatedReplicas": 3, "readyReplicas": 3, "observedGeneration": 1}, 0, False),
    ],
)
def test_only_ready_pods_of_the_current_template_count(status, ready, done):
    obj, kind = live(**status) | {"spec": {"replicas": 3}}, CustomKind(Scale(), True, True, True)
    found = custom_part_readiness("part", 3, obj, 2, health_of(obj, None, NOW), kind, (), 0)
    assert (found.progress.ready, not found.waiting) == (ready, done)


def applied(*manifests, to=None, **choices):
    (made,) = package([Found("", each) for each in manifests], Choices("shop", "shop", **choices))
    return merged(made, to, "now", prune=False)


def stored(*manifests):
    return {"metadata": {"name": "shop", "namespace": "shop"}, "spec": {"manifests": [*manifests]}}


def parts(workload):
    return {p.key: (p.replicas, p.stateful) for p in parts_of(msgspec.convert(workload, Workload))}


def test_a_new_rollout_is_divided_and_a_database_is_not():
    workload = applied(ROLLOUT, DATABASE)
    assert parts(workload) == {"Rollout/shop/web": (12, False)} and workload["spec"]["replicas"] == 12
    assert applied(ROLLOUT, DATABASE, to=workload) == workload
    assert parts(applied(ROLLOUT, replicas=5)) == {"Rollout/shop/web": (5, False)}
    assert parts(applied(annotated(ROLLOUT, {DIVIDE: "false"}), to=workload)) == {}
    assert parts(applied(deployment(kind="StatefulSet") | {"apiVersion": "apps.kruise.io/v1beta1"})) == {}


def test_what_is_stored_undivided_stays_so():
    another = deployment("api") | ARGO
    assert parts(stored(ROLLOUT)) == parts(applied(ROLLOUT, another, to=stored(ROLLOUT))) == {}
    mixed = applied(ROLLOUT, another, to=stored(deployment("cache"), ROLLOUT))
    assert parts(mixed).keys() == {"Deployment/shop/cache", "Rollout/shop/api"}


def test_a_marked_database_is_stateful_and_so_runs_in_one_cluster():
    assert parts(applied(annotated(DATABASE, {DIVIDE: ".spec.instances"}))) == {"Cluster/shop/db": (3, True)}
    with pytest.raises(InputError, match="must be the path of its replicas"):
        applied(annotated(DATABASE, {DIVIDE: "yes"}))


@pytest.mark.parametrize(
    ("scale", "mark"), [({"specReplicasPath": ".spec.size"}, ".spec.size"), (None, None)]
)
def test_a_definition_among_the_files_gives_the_path(scale, mark):
    versions = [{"name": "v1", "subresources": {"scale": scale}}]
    spec = {"group": "example.com", "names": {"kind": "Toy"}, "versions": versions}
    definition = manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "toys.example.com", spec=spec
    )
    toy = deployment(kind="Toy") | {"apiVersion": "example.com/v1"}
    assert mark_of(applied(toy, definition)["spec"]["manifests"][0]) == mark


def test_under_a_hub_that_gives_no_share_a_marked_object_stays_as_written():
    database = annotated(DATABASE, {DIVIDE: ".spec.instances"})
    for shares, instances in (([], 3), ([Share("Cluster/shop/db", 2)], 2)):
        (rendered,) = render(spec_of(database, shares=shares), {})
        assert rendered.body["spec"] == {"instances": instances}
