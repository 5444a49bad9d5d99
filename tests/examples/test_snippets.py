"""The manual's short Python examples run, and do what the text around them says."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import shoal
from shoal.kube.errors import Forbidden, KubeError
from tests.manifests.rendering import grants, objects, of_kind
from tests.waiting import eventually

ROOT = Path(__file__).parents[2]
SITES = (ROOT / "examples/sites.py").read_text()

PROVIDER = """
class provider:
    async def size(name): return len(name)
    async def drop(name): note("dropped", name)
"""


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_planner_gives_the_plans_that_the_comments_show():
    scope = {}
    exec(snippets("internals/planner.md")[0], scope)
    a, b = scope["a"], scope["b"]
    assert scope["plan_weights"](scope["problem"]).weights[b] == pytest.approx({a: 0.75, b: 0.25})
    assert sum(each.count for each in scope["plan"].groups if each.place == a and "eu-b" in each.zones) == 3


def test_the_ports_from_kopf_make_a_page_measure_and_finalize(bare_world):
    world = bare_world.install("Site").install("Database")
    ported = "\n".join(each for each in snippets("guides/from-kopf.md") if "@operator" in each)
    world.run(PROVIDER + ported.replace("example.com", world.group))
    databases = f"databases.{world.group}"
    world.create("hello", "Site", title="Hello")
    world.create("orders", "Database")
    assert eventually(lambda: world.api.list("configmaps", world.namespace))[0]["data"] == {"title": "Hello"}
    eventually(lambda: world.api.get(databases, "orders").get("status") == {"bytes": 6})
    world.api.delete(databases, "orders")
    eventually(lambda: world.notes("dropped", "orders") and not world.api.list(databases))


def test_the_admission_handlers_tidy_a_title_and_keep_it(bare_world):
    world = bare_world.install("Site")
    kind = SITES[SITES.index("class SiteSpec") : SITES.index("operator = ")]
    world.write(kind.replace("example.com", world.group) + snippets("guides/admission.md")[0])
    hooks = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
    world.callback(world.plane.kubectl, "delete", hooks, f"{world.operator}.{world.namespace}.shoal.dev")
    world.start("a", "--webhook-url", "self", "--watch-namespace", world.namespace)

    def guarded():
        try:
            site = world.create("", "Site", {"generateName": "site-"}, title=" Hello ")
            assert site["spec"] == {"title": "Hello"}
            world.api.patch(f"sites.{world.group}", site["metadata"]["name"], {"spec": {"title": "Other"}})
        except KubeError as error:
            return isinstance(error, Forbidden) and "the title cannot be changed" in str(error)

    eventually(guarded, 60, interval=0.5)


def test_a_foreign_kind_gets_no_definition_and_uses_grants_its_verbs(tmp_path):
    foreign, second_version, uses = snippets("guides/deploying.md")
    source = f"{SITES}\nclass CertificateSpec(shoal.Struct): ...\n{foreign}\n"
    source += f"class SiteSpecV2(shoal.Struct): ...\n{second_version}\n"
    source += f"@operator.reconcile(Certificate, {uses})\ndef renew(certificate, ctx): ..."
    (tmp_path / "op.py").write_text(source)
    found = objects(tmp_path / "op.py")
    assert [crd["spec"]["group"] for crd in of_kind(found, "CustomResourceDefinition")] == ["example.com"]
    assert {("", "secrets", "list"), ("", "deployments/scale", "patch")} <= grants(found)


async def test_the_client_lists_pods_by_label(bare_world, monkeypatch):
    world = bare_world
    for app in ("shop", "other"):
        metadata, spec = (
            {"name": app, "labels": {"app": app}},
            {"containers": [{"name": "c", "image": "none"}]},
        )
        world.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    monkeypatch.setenv("KUBECONFIG", str(world.plane.kubeconfig))
    context = world.plane.kubectl("config", "current-context").strip()
    (source,) = (each for each in snippets("guides/reconcilers.md") if "staging" in each)
    source = source.replace("staging", context).replace('"web"', repr(world.namespace))
    scope = {"shoal": shoal}
    exec(f"async def example():\n{textwrap.indent(source, '    ')}    return pods", scope)
    assert [pod["metadata"]["name"] for pod in await scope["example"]()] == ["shop"]


def test_the_sandbox_example_runs():
    after = "    print(plane.kubectl('get', 'namespace', 'shop', '-o', 'name'), end='')"
    [example] = [each for each in snippets("reference/sandbox.md") if "ControlPlane(" in each]
    output = subprocess.check_output([sys.executable, "-c", example + after], text=True)
    assert output == "namespace/shop\n"


@pytest.mark.timeout(480)
def test_the_example_of_a_test_passes(tmp_path):
    (tmp_path / "sites.py").write_text(SITES)
    (tmp_path / "test_sites.py").write_text(snippets("guides/testing.md")[0])
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout and done.returncode == 0, done.stdout
