"""Schemas that the real server accepts, and that admit what the class can decode."""

import enum
import re
import uuid
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
import pytest
from lightkube.models.core_v1 import PodTemplateSpec
from lightkube.resources.apps_v1 import Deployment
from msgspec import Meta, field

import shoal
from shoal.errors import InputError
from shoal.kube.builtin import built_in
from shoal.kube.documents import dump_documents
from shoal.kube.errors import Invalid
from shoal.manifests.crds import crds
from tests.waiting import eventually


class Tier(enum.Enum):
    FREE = "free"
    PAID = "paid"


class Limits(shoal.Struct):
    cpu: str = "100m"
    burst: int | None = None


class Spec(shoal.Struct):
    host_name: Annotated[str, Meta(pattern="^[a-z]+$", max_length=8)]
    """Where it is served."""
    replicas: Annotated[int, Meta(ge=1, lt=10, description="How many.")] = 2
    ratio: Annotated[float, Meta(gt=0)] | None = None
    tier: Tier = Tier.FREE
    answer: Literal["yes", "no"] = "no"
    port: Annotated[int, Meta(le=65535)] | str = 80
    size: int | Literal["auto"] = "auto"
    limits: Limits = field(default_factory=Limits)
    retries: int | None = 3
    since: datetime | None = None
    made: datetime = field(default_factory=lambda: datetime.now(UTC))
    weights: dict[str, int] = field(default_factory=dict)
    hosts: Annotated[list[str | None], Meta(max_length=2)] = field(default_factory=list)
    zones: set[str] = field(default_factory=set)
    extra: dict[str, Any] = field(default_factory=dict)
    anything: Any = None
    every: timedelta | None = None
    price: Decimal | None = None
    quotas: dict[Tier, int] | None = None
    blob: bytes = b""
    template: PodTemplateSpec | None = None


class Status(shoal.Struct):
    conditions: list[shoal.Condition] = field(default_factory=list)


def define(spec, group="example.com", **options):
    cls = msgspec.defstruct(
        "Gadget", [("spec", spec), ("status", Status | None, None)], bases=(shoal.Object,)
    )
    return shoal.resource(f"{group}/v1", **options)(cls)


def operator_of(kind, **options):
    operator = shoal.Operator("x")
    operator.reconcile(kind, **options)(lambda obj, ctx: None)
    return operator


def test_server_defaults_validates_and_prints_as_the_class_says(bare_world):
    world, short = bare_world, f"g{uuid.uuid4().hex[:6]}"
    columns = [
        shoal.Column("Replicas", ".spec.replicas"),
        shoal.Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        shoal.Column("Since", ".spec.since", wide=True),
    ]
    cls = define(Spec, world.group, short_names=[short], columns=columns)
    [crd] = crds(operator_of(cls))
    world.plane.kubectl("create", "-f", "-", input=dump_documents([crd]))
    eventually(lambda: world.serves(f"gadgets.{world.group}"))

    def create(name, **spec):
        return world.create(name, "Gadget", **{"hostName": "a"} | spec)

    assert create("least", ratio=None)["spec"] == {
        "hostName": "a",
        "replicas": 2,
        "tier": "free",
        "answer": "no",
        "port": 80,
        "size": "auto",
        "limits": {"cpu": "100m"},
        "retries": 3,
    }
    given = {
        "port": "http",
        "size": 4,
        "retries": None,
        "since": "2020-01-01T00:00:00Z",
        "weights": {"a": 1},
        "hosts": ["a", None],
        "extra": {"a": {"b": [1]}},
        "anything": [1, {"a": "b"}],
        "ratio": 1,
        "every": "PT1H30M",
        "price": "1.50",
        "quotas": {"paid": 1},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c"}]}},
    }
    stored = create("most", **given)
    assert {key: stored["spec"][key] for key in given} == given
    assert msgspec.convert(stored, cls).spec.retries is None
    bad = [("hostName", "A"), ("hostName", "a" * 9), ("hostName", None), ("replicas", 0), ("replicas", 10)]
    bad += [
        ("ratio", 0),
        ("tier", "gold"),
        ("port", True),
        ("port", 70000),
        ("size", "big"),
        ("since", "now"),
    ]
    bad += [("weights", {"a": "b"}), ("hosts", list("abc")), ("zones", ["a", "a"])]
    bad += [("every", "5m"), ("price", "cheap")]
    for name, value in bad:
        with pytest.raises(Invalid, match=name):
            create("bad", **{name: value})

    ready = {"type": "Ready", "status": "True"}
    with pytest.raises(Invalid, match="Duplicate"):
        world.api.patch(short, "least", {"status": {"conditions": [ready, ready]}}, subresource="status")
    world.api.patch(short, "least", {"status": {"conditions": [ready]}}, subresource="status")
    table = world.plane.kubectl("get", f"gadgets.{world.group}", "least", "-n", world.namespace).split()
    assert table[:7] == ["NAME", "REPLICAS", "READY", "AGE", "least", "2", "True"]
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    assert fields["hostName"]["description"] == "Where it is served."
    assert fields["replicas"]["description"] == "How many."


def test_conditions_are_described_for_the_users_of_the_kind():
    [crd] = crds(operator_of(define(Limits)))
    status = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    assert status["properties"]["conditions"]["items"]["description"].startswith("One aspect of the object's")


class Tree(shoal.Struct):
    branches: list["Tree"]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (Tree, r"Gadget.spec.branches\[\] .* Tree contains itself"),
        (str | list[str], "only union"),
        (tuple[int, str], "one type"),
        (dict[int, str], "cannot check its keys"),
        (complex, "complex has no form"),
        (Annotated[str, Meta(pattern="(?!a)")], "lookaround"),
    ],
)
def test_what_cannot_be_structural_is_named(spec, expected):
    with pytest.raises(InputError, match=expected):
        crds(operator_of(define(spec)))


def test_column_must_show_a_field():
    with pytest.raises(InputError, match=r"\.spec\.host_name, which is not a field"):
        crds(operator_of(define(Spec, columns=[shoal.Column("Host", ".spec.host_name")])))


def test_kinds_of_others_are_defined_only_when_asked():
    operator = operator_of(
        define(str),
        owns=[Deployment, define(str, kind="Part"), define(str, "other.io", kind="Foreign")],
        watches=[define(str, kind="Theme"), define(str, kind="View", define=False)],
        uses=[define(str, kind="Plan")],
    )
    assert [crd["spec"]["names"]["kind"] for crd in crds(operator)] == ["Gadget", "Part", "Theme", "Plan"]
    assert len(crds(operator, every=True)) == 5


def test_table_of_built_in_resources_agrees_with_the_server(bare_world):
    for resource, short_names in built_in():
        for name in (str(resource), *short_names):
            served = bare_world.api.resolve(name)
            assert msgspec.structs.replace(served, subresources=served.subresources & {"status"}) == resource


def test_reconciled_view_defines_nothing_in_its_group():
    assert crds(operator_of(define(str, define=False), owns=[define(str, kind="Part")])) == []


def spec_schema(spec):
    [crd] = crds(operator_of(define(spec)))
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (timedelta, ["P0D", "-P1DT2.5S", "PT1H30M"], ["5m", "P", "PT", "P1DT", "P1W", "P9999999999D"]),
        (Decimal, ["1", "-1.50", "1E+3"], ["", "cheap", "1,5"]),
        (time, ["23:59:59", "01:02:03.5+01:00"], ["noon", "24:00:01"]),
    ],
)
def test_pattern_admits_only_what_decodes(kind, good, bad):
    admitted = [text for text in good + bad if re.search(spec_schema(kind)["pattern"], text)]
    assert admitted == good
    msgspec.convert(admitted, list[kind])


def test_default_may_have_keys_that_are_not_strings():
    class Quotas(shoal.Struct):
        by_tier: dict[Tier, int] = field(default_factory=lambda: {Tier.PAID: 2, Tier.FREE: 1})

    schema = spec_schema(Quotas)["properties"]["byTier"]
    assert schema["default"] == {"free": 1, "paid": 2} and list(schema["properties"]) == ["free", "paid"]


def test_two_classes_for_one_version_must_agree_unless_one_is_a_view():
    whole = define(Limits)
    with pytest.raises(InputError, match=r"Gadget \(example.com/v1\) define Gadget differently"):
        crds(operator_of(whole, watches=[define(str)]))
    with pytest.raises(InputError, match="define Gadget differently"):
        crds(operator_of(whole), classes=[define(str)])
    assert crds(operator_of(whole, watches=[define(Limits), define(str, define=False)])) == crds(
        operator_of(whole)
    )


def test_class_that_extends_a_decorated_one_defines_its_version():
    base = define(str)
    extended = msgspec.defstruct("Extended", [("more", int, 0)], bases=(base,))
    assert crds(operator_of(extended), classes=[base]) == crds(operator_of(extended))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kind": "GadgetV2"}, "kind='Gadget'"),
        ({"plural": "gizmos"}, "plural="),
        ({"namespaced": False}, "namespaced="),
    ],
)
def test_versions_of_one_kind_must_agree_on_its_names(options, expected):
    second = shoal.resource("example.com/v2", **options)(define(str))
    with pytest.raises(InputError, match=expected):
        crds(operator_of(define(str)), classes=[second])
