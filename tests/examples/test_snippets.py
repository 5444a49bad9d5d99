"""The manual's short Python examples run, and do what the text around them says."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import shoal
from tests.manifests.rendering import grants, objects, of_kind
from tests.waiting import eventually

ROOT = Path(__file__).parents[2]

OUTSIDE = """
import types

class provider:
    async def size(name): return len(name)
    async def drop(name): note("dropped", name)
    async def alarms(name): yield f"{name} is full"

class billing:
    async def changes():
        await until("billed")
        yield types.SimpleNamespace(namespace=operator.name, site="shop")
"""


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(world, *sources):
    """One replica of these snippets, under the world's own group and operator name."""
    source = "\n".join([OUTSIDE, *sources]).replace("example.com", world.group)
    world.run(source.replace('Operator("sites")', f"Operator({world.operator!r})"))


def events(world):
    return {event["message"] for event in world.api.list("events", world.namespace)}


def data(world, resource, namespace=None):
    found = world.api.list(resource, namespace or world.namespace)
    return {each["metadata"]["name"]: each["data"] for each in found}


def test_the_planner_gives_the_plans_that_the_comments_show():
    scope = {}
    exec(snippets("internals/planner.md")[0], scope)
    a, b = scope["a"], scope["b"]
    assert scope["plan_weights"](scope["problem"]).weights[b] == pytest.approx({a: 0.75, b: 0.25})
    assert sum(each.count for each in scope["plan"].groups if each.place == a and "eu-b" in each.zones) == 3


def test_a_site_waits_for_its_theme_follows_it_and_is_finalized(bare_world):
    world = bare_world.install("Site")
    sites = f"sites.{world.group}"
    run(world, *snippets("guides/reconcilers.md"))
    world.create("shop", "Site", theme="dark")
    eventually(lambda: "the theme does not exist" in events(world))
    theme = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "dark"}}
    world.api.create(theme | {"data": {"colour": "black"}})
    eventually(lambda: world.api.get(sites, "shop").get("status") == {"colour": "black"})
    world.api.delete(sites, "shop")
    eventually(lambda: world.notes("dropped", "shop") and not world.api.list(sites))


def test_the_timer_measures_the_daemon_reports_and_an_outside_event_reconciles(bare_world):
    world = bare_world.install("Site").install("Database")
    site = '@operator.reconcile("sites.example.com")\nasync def site(site, ctx): note("reconciled")'
    run(world, *snippets("guides/timers.md"), site)
    world.create("orders", "Database")
    world.create("shop", "Site")
    eventually(lambda: world.api.get(f"databases.{world.group}", "orders").get("status") == {"bytes": 6})
    eventually(lambda: "orders is full" in events(world))
    before = len(eventually(lambda: world.notes("reconciled")))
    world.flag("billed")
    eventually(lambda: len(world.notes("reconciled")) > before)


def test_children_are_made_and_pruned_here_and_in_another_namespace(bare_world, namespace):
    world = bare_world.install("Site")
    run(world, *snippets("guides/children.md"))
    world.create("shop", "Site", pages={"home": "Hello", "sale": "Half price"})
    metadata = {
        "name": "key",
        "labels": {f"{world.group}/copy": "true"},
        "annotations": {f"{world.group}/to": namespace},
    }
    world.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": "Yg=="}})
    eventually(lambda: data(world, "configmaps").keys() == {"shop-home", "shop-sale"})
    eventually(lambda: data(world, "secrets", namespace) == {"key": {"a": "Yg=="}})

    world.api.patch(f"sites.{world.group}", "shop", {"spec": {"pages": {"sale": None}}})
    world.api.delete("secrets", "key")
    eventually(lambda: data(world, "configmaps") == {"shop-home": {"text": "Hello"}})
    eventually(lambda: not data(world, "secrets", namespace))


def test_the_port_from_kopf_makes_a_page_and_repairs_it(bare_world):
    world = bare_world.install("Site")
    run(world, snippets("guides/from-kopf.md")[1])
    world.create("hello", "Site", title="Hello")
    eventually(lambda: data(world, "configmaps") == {"hello": {"title": "Hello"}})
    world.api.delete("configmaps", "hello")
    eventually(lambda: data(world, "configmaps") == {"hello": {"title": "Hello"}})


def test_a_second_version_is_served_and_converts_both_ways(tmp_path):
    first, second = snippets("guides/kinds.md")
    source = first.replace('"example.com/v1"', '"example.com/v1", storage=True') + second
    (tmp_path / "sites.py").write_text(source)
    [crd] = of_kind(objects(tmp_path / "sites.py"), "CustomResourceDefinition")
    assert {each["name"]: each["storage"] for each in crd["spec"]["versions"]} == {"v1": True, "v2": False}
    assert crd["spec"]["conversion"]["strategy"] == "Webhook"

    # In a process of its own, since Shoal remembers every class that declares a kind.
    there = 'up(Site(metadata=shoal.ObjectMeta(), spec=SiteSpec("Hello")))'
    check = f"print({there}.spec.titles, down({there}).spec.page_title)"
    assert subprocess.check_output([sys.executable, "-c", source + check], text=True) == "['Hello'] Hello\n"


def test_uses_grants_its_verbs(tmp_path):
    [operator], [uses] = snippets("start/operator.md"), snippets("guides/deploying.md")
    [timer] = snippets("guides/subresources.md")
    source = f"{operator}\n{timer}\n@operator.reconcile(Greeting, {uses})\ndef renew(greeting, ctx): ..."
    (tmp_path / "op.py").write_text(source)
    wanted = {("", "secrets", "list"), ("", "deployments/scale", "patch"), ("", "pods/exec", "create")}
    assert wanted <= grants(objects(tmp_path / "op.py"))


async def test_the_example_in_the_clients_docstring_lists_pods_by_label(bare_world, monkeypatch):
    world = bare_world
    for app in ("shop", "other"):
        metadata, spec = (
            {"name": app, "labels": {"app": app}},
            {"containers": [{"name": "c", "image": "none"}]},
        )
        world.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    monkeypatch.setenv("KUBECONFIG", str(world.plane.kubeconfig))
    context = world.plane.kubectl("config", "current-context").strip()
    source = textwrap.dedent(shoal.Client.__doc__.split("\n\n")[1]) + "\n"
    source = source.replace("staging", context).replace('"web"', repr(world.namespace))
    scope = {"shoal": shoal}
    exec(f"async def example():\n{textwrap.indent(source, '    ')}    return pods", scope)
    assert [pod["metadata"]["name"] for pod in await scope["example"]()] == ["shop"]


def test_the_sandbox_example_runs():
    after = "    print(plane.kubectl('get', 'namespace', 'shop', '-o', 'name'), end='')"
    [example] = [each for each in snippets("reference/sandbox.md") if "ControlPlane(" in each]
    output = subprocess.check_output([sys.executable, "-c", example + after], text=True)
    assert output == "namespace/shop\n"
