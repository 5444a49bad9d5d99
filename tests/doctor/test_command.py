"""Flags, exit codes, and the three forms of the report."""

import json
import os
import subprocess
import sys

import pytest

from shoal.doctor import signals
from tests.browser import chromium, complaints
from tests.doctor.audit.logs import every
from tests.doctor.rig import NOON, kinds, line, report, run, saved, stamped, unchecked

NAME = "<img src=x onerror=alert(1)>\x1b[2J[red]"


def log(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@pytest.fixture
def both(tmp_path):
    """Flags for a log and for scrapes of the same hot loop."""

    def scrape(n):
        return stamped(
            line(signals.REQUESTS, 600 * n, verb="PATCH", resource="configmaps", code="200")
            + line(signals.REQUESTS, n, verb="GET", resource=NAME.replace("\x1b", ""), code="200")
            + line(signals.STORAGE_CALLS, n, operation="update", type="configmaps")
            + line(signals.STORAGE_SIZE, 1e6 * (n + 1))
            + line(signals.STARTED, NOON - 1000),
            30 * n,
        )

    loop = every(0.05, 1200, NAME, "patch", "configmaps shop/one")
    logs = log(tmp_path / "a.log", loop[:600]), log(tmp_path / "b.log", loop[600:])
    return ["--audit-log", *logs, *saved(tmp_path, *map(scrape, range(3)))]


def test_several_files_follow_each_flag_and_their_findings_merge(both):
    found = report(*both)
    assert kinds(found) == ["hot-loop"] and found["findings"][0]["user"] == NAME
    assert any("Metrics agree" in text for text in found["findings"][0]["evidence"])
    assert [(each["user"], each["requests"]) for each in found["clients"]] == [(NAME, 1200)]
    assert found["load"]["seconds"] == 60


def test_a_log_on_stdin_needs_no_cluster_and_loads_no_client(tmp_path):
    text = log(tmp_path / "log", every(10, 5, "calm", "get", "pods shop/p")).read_text()
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shoal", "doctor", "--audit-log", "-", "-o", "json"],
        input=text + '{"cut',
        capture_output=True,
        text=True,
        check=True,
    )
    found = json.loads(ran.stdout)
    assert found["clients"][0]["requests"] == 5 and found["audit"]["skipped"]["truncated"] == 1
    assert {"slow-disk", "etcd-quota", "queueing", "etcd-quorum-zone"} <= unchecked(found).keys()
    assert "shoal.kube" not in ran.stderr and "aiohttp" not in ran.stderr


def test_skipped_records_are_explained_in_plain_words(tmp_path):
    path = log(tmp_path / "log", [*every(10, 5, "calm", "get", "pods shop/p"), {"a": 1}, {"b": 2}])
    assert "0 truncated, 2 not audit events, 0 oversized." in run("--audit-log", path).out


def test_help_imports_none_of_the_doctor():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shoal", "--help"], capture_output=True, text=True
    )
    assert "doctor" in ran.stdout and "shoal.doctor" not in ran.stderr


def test_names_cannot_steer_the_terminal(both):
    ran = run(*both)
    assert ran.code == 1 and ran.out.startswith("1 finding.") and "kind: FlowSchema" in ran.out
    assert "\x1b" not in ran.out and r"\x1b[2J[red]" in ran.out and "Not checked" in ran.out


def test_all_findings_come_before_any_yaml_and_each_manifest_is_printed_once(tmp_path):
    loops = [("a", "configmaps shop/one"), ("a", "secrets shop/two"), ("b", "services shop/three")]
    events = [event for user, target in loops for event in every(0.05, 1200, user, "patch", target)]
    findings, *manifests = run("--audit-log", log(tmp_path / "log", events)).out.split("The FlowSchema of ")
    assert "\n3. " in findings and "apiVersion" not in findings
    assert [each.partition(", for kubectl")[0] for each in manifests] == ["findings 1, 2", "finding 3"]
    assert all(each.count("kind: PriorityLevelConfiguration") == 1 for each in manifests)


def test_any_name_can_be_written_in_any_locale(tmp_path):
    path = log(tmp_path / "log", every(10, 5, "zoë\x9b", "get", "pods shop/p"))
    assert run("--audit-log", path, "-o", "json").out.isascii()
    command = [sys.executable, "-m", "shoal", "doctor", "--audit-log", path]
    ran = subprocess.run(
        command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert rb"zo\xeb\x9b" in ran.stdout


async def test_the_page_has_charts_loads_nothing_and_keeps_names_as_text(both, tmp_path):
    assert run(*both, "--html", tmp_path / "report.html").code == 1
    async with chromium() as browser:
        page = await browser.new_page()
        seen, requests = complaints(page), []
        page.on("request", lambda request: requests.append(request.url))
        await page.goto((tmp_path / "report.html").as_uri())
        assert "<img src=x" in await page.locator(".finding").inner_text()
        assert await page.locator("img, script").count() == 0
        assert await page.locator("figure svg").count() == 3
        assert (await page.locator(".bar i").first.bounding_box())["width"] > 60
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not seen and len(requests) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--window 0", "from 1s to 1h"),
        ("--window soon", "not a duration"),
        ("--etcd-quota 8", "a size like 8Gi"),
        ("--metrics absent", "cannot read absent"),
        ("--audit-log absent", "absent"),
        ("--metrics a --prometheus 127.0.0.1:1", "not both"),
        ("--metrics a --window 5m", "files are read whole"),
        ("--metrics a --html a", "would overwrite"),
        ("--metrics - --audit-log -", "only one"),
        ("--html absent/report.html", "directory that exists"),
        ("--selector a", "need --prometheus"),
        ("--prometheus ftp://me:secret@127.0.0.1", "not a URL"),
        ("--prometheus 127.0.0.1:1 --selector a}[5m]", "label matchers"),
        ("--prometheus 127.0.0.1:1 --until 2025-03-01T14:00", "with its zone"),
        ("--etcd 127.0.0.1:1 --etcd-cert a", "go together"),
        ("--etcd 127.0.0.1:1 --etcd-cacert absent", "cannot read absent"),
        ("", "no kubeconfig"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_asked(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", "absent")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    ran = run(*flags.split())
    assert ran.code == 2 and cause in ran.err and "secret" not in ran.err


def test_a_reason_for_not_checking_ends_with_one_full_stop(tmp_path):
    path = log(tmp_path / "log", every(10, 5, "calm", "get", "pods shop/p"))
    text = run("--audit-log", path, "--html", tmp_path / "page").out
    for shown in (" ".join(text.split()), (tmp_path / "page").read_text()):
        assert "leave them out." in shown and "out.." not in shown
