"""Real Prometheus watches an install while faults are planted: each query must find data, and each alert fire."""

import json
import re
import ssl
from contextlib import closing, contextmanager, suppress
from http.client import HTTPSConnection

import yaml

from shoal.errors import ShoalError
from shoal.sandbox.binaries import binary
from shoal.sandbox.component import LOOPBACK, Component, answers, free_port, run
from tests.chart import NAMESPACE
from tests.deploy.install import PATIENCE
from tests.fleet.commands import deployment, manifest
from tests.prometheus import Prometheus
from tests.waiting import eventually


def is_observed(install):
    maps = {each["metadata"]["name"]: each for each in install.api.list("configmaps", NAMESPACE)}
    rules = maps["shoal-alerts"]["data"]["shoal.rules.yaml"]
    alerts = {rule["alert"] for group in yaml.safe_load(rules)["groups"] for rule in group["rules"]}
    boards = [
        json.loads(text)
        for name, each in maps.items()
        if "dashboard" in name
        for text in each["data"].values()
    ]
    queries = {target["expr"] for board in boards for panel in board["panels"] for target in panel["targets"]}
    assert len(boards) == 6

    with (
        full_etcd(install.directory) as (etcd, write),
        Prometheus(install.directory, scrape_jobs(install, etcd), rules, "2s") as prometheus,
    ):

        def firing():
            return [each for each in prometheus.api("alerts")["alerts"] if each["state"] == "firing"]

        def is_calm():
            seen = len(prometheus.query("shoal_buckets_owned == 256 or shoal_mesh_settled == 1")) == 4
            return seen and not prometheus.query('ALERTS{alertname=~"Shoal.*"}')

        def roll_out(data, reason):
            settings = manifest("ConfigMap", "halted", data=data)
            install.fleet("apply", "-f", "-", "-n", "shop", documents=[settings])
            eventually(lambda: ready_reason(install, "halted") == reason, PATIENCE)

        eventually(is_calm, PATIENCE)
        roll_out({"key": "good"}, "Ready")
        roll_out({"not a key": "bad"}, "Rejected")
        flood = throttled_client(install)
        install.fleet("apply", "-f", "-", "-n", "shop", "-l", "planet=mars", documents=[deployment("lost")])
        for name in ("shoal-mesh-agent-2", "shoal-fleet-agent-0"):
            install.pods[name].process.kill()

        def all_seen():
            write()
            flood()
            # A rate sees only what happens between two scrapes, and the parts list only when they start.
            install.api.list("nodes")
            install.through_gateway("/version")
            for alert in firing():
                summaries.setdefault(alert["labels"]["alertname"], set()).add(alert["annotations"]["summary"])
            queries.difference_update([each for each in queries if has_data(prometheus, each)])
            assert not queries and summaries.keys() == alerts, (queries, alerts - summaries.keys())
            assert any("node-2" in each for each in summaries["ShoalMeshFault"])
            assert "The replicas of fleet-agent hold 0 of 256 buckets." in summaries["ShoalBucketsUnowned"]
            return True

        summaries = {}
        eventually(all_seen, PATIENCE, interval=2)
    assert "The agent of self sends no heartbeat." in summaries["ShoalClusterSilent"]
    assert "The Workload shop/lost is not Ready." in summaries["ShoalWorkloadNotReady"]
    assert any("shop/halted has halted in zone-" in each for each in summaries["ShoalRolloutHalted"])
    assert not re.search(r"<no value>|error|  ", str(summaries))


def ready_reason(install, name):
    conditions = install.api.get("workloads", name, "shop").get("status", {}).get("conditions", ())
    return next((each["reason"] for each in conditions if each["type"] == "Ready"), None)


def has_data(prometheus, query):
    return any(
        each["value"][1] != "NaN" for each in prometheus.query(query.replace("$__rate_interval", "1m"))
    )


def scrape_jobs(install, etcd):
    plane = install.plane
    certificate, key = plane.ca.issue_client("prometheus", ["system:monitoring"]).write(
        install.directory, "scraper"
    )
    (authority := install.directory / "ca.crt").write_bytes(plane.ca.certificate)
    tls = {"ca_file": str(authority), "cert_file": str(certificate), "key_file": str(key)}
    pods = [f"{pod.address}:{pod.ports['metrics']}" for pod in install.pods.values()]
    # The timeout would otherwise be the others' 2 s, too short for this big answer on a busy machine.
    server = {"scheme": "https", "tls_config": tls, "scrape_interval": "5s", "scrape_timeout": "5s"}
    return [
        {"job_name": "shoal", "static_configs": [{"targets": [*pods, etcd]}]},
        {"job_name": "apiserver", "static_configs": [{"targets": [f"{plane.host}:{plane.port}"]}], **server},
    ]


@contextmanager
def full_etcd(directory):
    """Unlike the sandbox's it syncs its log, and its quota is small enough to come near."""
    address, peer = f"{LOOPBACK}:{free_port()}", f"http://{LOOPBACK}:{free_port()}"
    flags = [f"--{kind}-client-urls=http://{address}" for kind in ("listen", "advertise")]
    flags += [f"--{kind}-peer-urls={peer}" for kind in ("listen", "initial-advertise")]
    flags += [
        f"--initial-cluster=default={peer}",
        f"--data-dir={directory}/full",
        "--quota-backend-bytes=1200000",
    ]

    def write(value="x"):
        with suppress(ShoalError):
            return run([binary("etcdctl"), f"--endpoints={address}", "put", "key"], doing="put", input=value)

    etcd = Component("etcd", directory)
    etcd.start([binary("etcd"), *flags], write)
    try:
        assert write("x" * 1_000_000)
        yield address, write
    finally:
        etcd.stop()


def throttled_client(install):
    """Returns what sends a request that the API server rejects."""
    group = "flowcontrol.apiserver.k8s.io/v1"
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    install.api.create(
        manifest("PriorityLevelConfiguration", "none", group, spec={"type": "Limited", "limited": limited})
    )
    rule = {
        "subjects": [{"kind": "User", "user": {"name": "greedy"}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": True}],
    }
    spec = {"priorityLevelConfiguration": {"name": "none"}, "matchingPrecedence": 2, "rules": [rule]}
    install.api.create(manifest("FlowSchema", "greedy", group, spec=spec))
    certificate, key = install.plane.ca.issue_client("greedy").write(install.directory, "greedy")
    tls = ssl.create_default_context(cadata=install.plane.ca.certificate.decode())
    tls.load_cert_chain(certificate, key)

    def flood():
        # Even a level with no seats runs one request, and this one waits for a body that never comes.
        with closing(HTTPSConnection(LOOPBACK, install.plane.port, context=tls)) as first:
            first.request(
                "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", None, {"Content-Length": 2}
            )
            answers(install.plane.port, tls, "/api/v1/nodes")

    return flood
