"""`shoal fleet plan`. The expected answers in cases.json are model-labelled."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from shoal.cli.main import application
from shoal.errors import InputError
from shoal.names import ZONE
from tests.fleet.scheduling.building import deployment

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())["cases"]
STATES = {"ready": {}, "silent": {"phase": "offline"}, "failed": {"phase": "offline", "failedOver": True}}
CLUSTERS = "kind: Cluster\nmetadata: {name: a}\n---\nkind: Cluster\nmetadata: {name: b}\n---\n"
SHOP = "kind: Workload\nmetadata: {name: shop}\n"


def run(text, *arguments):
    return CliRunner().invoke(
        application(["fleet"]), ["fleet", "plan", *(arguments or ("-f", "-", "-o", "json"))], input=text
    )


def planned(text, *arguments):
    result = run(text, *arguments)
    assert result.stdout, repr(result.exception)
    answer = json.loads(result.stdout)
    assert result.exit_code == any(item["unplaced"] for item in answer.values())
    return answer


def manifests(given):
    preferences, running = [], []
    for name, facts in given["clusters"].items():
        labels = {"name": name} | ({ZONE: facts["zone"]} if "zone" in facts else {})
        status = dict(STATES[facts.get("state", "ready")])
        if "capacity" in facts:
            status["room"] = [{"nodes": facts["capacity"] - facts.get("current", 0), "free": {"pods": 1}}]
        if nodes := facts.get("nodes"):
            status["room"] = [{"nodes": nodes["count"], "free": {"memory": f"{nodes['free_gib']}Gi"}}]
        yield {"kind": "Cluster", "metadata": {"name": name, "labels": labels}, "status": status or None}
        preferences.append(
            {"name": name} | {k: facts[k] for k in ("weight", "min", "max", "tier") if k in facts}
        )
        running.append({"name": name, "replicas": facts.get("current", 0)})
    allowed = {"key": "name", "operator": "In", "values": given.get("allowed", list(given["clusters"]))}
    placement = {
        "clusterSelector": {"matchExpressions": [allowed]},
        "spread": given.get("spread", "cluster"),
        "rebalance": given.get("rebalance", False),
        "clusters": preferences,
    }
    pods = [deployment(memory=f"{given['pod_gib']}Gi")] if "pod_gib" in given else []
    for index in range(given.get("workloads", 1)):
        spec = {"replicas": given["replicas"], "placement": placement, "manifests": pods}
        status = {"clusters": [placed for placed in running if placed["replicas"]]}
        yield {"kind": "Workload", "metadata": {"name": f"w{index}"}, "spec": spec, "status": status}


@pytest.mark.parametrize(
    "check", [pytest.param(c, id=f"{case['id']}-{i}") for case in CASES for i, c in enumerate(case["checks"])]
)
def test_case(check):
    given, documents = check["input"], list(manifests(check["input"]))
    answer = planned(json.dumps(documents))
    totals = Counter()
    for item in answer.values():
        totals.update(item["placement"])
    if bounds := check["expect"].get("total_per_cluster_between"):
        assert all(bounds[0] <= totals[name] <= bounds[1] for name in given["clusters"])
        return
    zones = Counter()
    for name, count in totals.items():
        zones[given["clusters"][name].get("zone")] += count
    seen = answer["w0"] | {"counts_any_order": sorted(totals.values(), reverse=True), "per_zone": zones}
    assert {key: seen[key] for key in check["expect"]} == check["expect"]
    assert planned(json.dumps(documents[::-1])) == answer


def test_workloads_take_room_from_each_other_and_namesakes_get_their_namespace():
    text = "kind: Cluster\nmetadata: {name: a}\nstatus: {room: [{nodes: 1, free: {pods: 5}}]}\n"
    for namespace, name in [("y", "shop"), ("x", "shop"), ("z", "cart")]:
        text += f"---\nkind: Workload\nmetadata: {{name: {name}, namespace: '{namespace}'}}\nspec: {{replicas: 3}}\n"
    unplaced = {name: item["unplaced"] for name, item in planned(text).items()}
    assert unplaced == {"x/shop": 0, "y/shop": 1, "cart": 3}
    assert "NoRoom: cannot place 3 replicas: no node has room for a pod (a)" in run(text, "-f", "-").stdout


def test_a_status_is_shared_among_several_parts():
    spec = {"manifests": [deployment(replicas=5), deployment("other", replicas=2)]}
    status = {"clusters": [{"name": "a", "replicas": 6}, {"name": "b", "replicas": 1}]}
    text = f"{CLUSTERS}{SHOP}spec: {json.dumps(spec)}\nstatus: {json.dumps(status)}"
    assert planned(text)["shop"]["placement"] == {"a": 6, "b": 1}


def test_files_directories_and_standard_input_combine(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/clusters.YML").write_text(CLUSTERS.replace("\n", "\r\n"), encoding="utf-16")
    (tmp_path / "in/._clusters.yml").write_bytes(b"\0\5\26\7")
    (tmp_path / "app.json").write_text(json.dumps({"kind": "List", "items": [deployment()]}))
    arguments = ("-f", str(tmp_path), str(tmp_path / "app.json"), "-f", "-", "-o", "json")
    text = SHOP + "spec: {replicas: 4, placement: }"
    assert planned(text, *arguments)["shop"]["placement"] == {"a": 2, "b": 2}
    assert "skipped" in run(text, *arguments).stderr


def test_every_process_gives_the_same_answer():
    text = json.dumps(
        list(manifests({"replicas": 3, "workloads": 20, "clusters": {n: {} for n in "abcdefg"}}))
    )
    command = [Path(sys.executable).with_name("shoal"), "fleet", "plan", "-f", "-", "-o", "json"]
    other = subprocess.check_output(command, input=text, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert other == run(text).stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SHOP + "spec: {replica: 3}", "unknown field spec.replica. Did you mean replicas?"),
        (SHOP + "spec: {placement: {clusters: [{name: a, wieght: 2}]}}", "clusters[0].wieght"),
        (SHOP + "status: {cluster: []}", "unknown field status.cluster"),
        (SHOP + "spec: {replicas: -1}", ">= 0 - at `spec.replicas`"),
        (SHOP + "spec: {placement: {spread: rack}}", "'rack'"),
        (SHOP + "spec: {placement: {clusters: [{name: a, min: 3, max: 2}]}}", "min 3 is above max 2"),
        (SHOP + "spec: {placement: {clusters: [{name: a}, {name: a}]}}", "names 'a' twice"),
        (
            SHOP + "spec: {placement: {clusterSelector: {matchExpressions: [{key: a, operator: In}]}}}",
            "one value",
        ),
        (SHOP + "spec: {placement: {clusterSelector: {env: prod}}}", "The fields there are matchLabels"),
        (SHOP + "status: {clusters: [{name: a, replicas: -2}]}", "-2 is not a number of replicas"),
        (SHOP + f"spec: {json.dumps({'manifests': [deployment(cpu='2x')]})}", "Deployment/default/app: '2x'"),
        (SHOP + f"spec: {json.dumps({'manifests': [deployment()] * 2})}", "in the manifests twice"),
        (SHOP + "---\n" + SHOP, "Workload shop is declared twice"),
        (SHOP + "apiVersion: shoal.dev/v2", "apiVersion must be"),
        (SHOP + "---\nkind: Cluster\nmetadata: {name: c, lables: {}}", "Did you mean labels?"),
        (
            SHOP + "---\nkind: Cluster\nmetadata: {name: c}\nspec: {elastic: [{nodes: 1, free: {cpu: -1}}]}",
            "negative",
        ),
        ("kind: workload", "Did you mean Workload?"),
        ("kind: CLUSTER", "Did you mean Cluster?"),
        ("kind: Workload\nmetadata: {}", "no metadata.name"),
        ('kind: Workload\nmetadata: {name: "a\\e[2J"}', "not a valid name"),
        ("just words", "has no kind"),
        ("", "no Workload"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(text, cause):
    error = run(CLUSTERS + text).exception
    assert isinstance(error, InputError)
    assert cause in str(error)
    assert str(error).isprintable()
