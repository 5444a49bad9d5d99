"""Pods' statuses as kubelets write them, and the cause that each gives."""

import json
from itertools import permutations

import pytest

from shoal.fleet.agent.causes import without_output
from shoal.fleet.agent.inquiries import refusal_text
from shoal.fleet.agent.nodes import pod_of
from shoal.kube.resources import Meta, Owner

EARLY, LATE = "2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z"
META = Meta("web-0", "shop", owner_references=(Owner("apps/v1", "StatefulSet", "web", controller=True),))


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def exited(code, reason="Error", message="", at=LATE):
    return {"terminated": {"exitCode": code, "reason": reason, "message": message, "finishedAt": at}}


def status(state, last=None, init=None):
    main = {"name": "main", "image": "web:2", "state": state, "lastState": last or {}}
    return {
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": LATE}],
        "containerStatuses": [main],
        "initContainerStatuses": [{"name": "setup", "image": "setup:1", "state": init}] if init else None,
    }


def seen(status, old=None, meta=META, node="n"):
    return pod_of(meta, json.dumps({"spec": {"nodeName": node}, "status": status}).encode(), old)


RUNNING, OOM = {"running": {}}, exited(137, "OOMKilled")
MISSING = 'configmap "settings" not found'


@pytest.mark.parametrize(
    ("given", "cause", "sure"),
    [
        (
            status(waiting("CreateContainerConfigError", MISSING)),
            f"container main cannot start: {MISSING}",
            True,
        ),
        (
            status(waiting("InvalidImageName", "bad")),
            "container main cannot start (InvalidImageName): bad",
            True,
        ),
        (
            status(waiting("CrashLoopBackOff"), exited(128, "StartError", 'exec: "x": not found')),
            'container main cannot start (StartError): exec: "x": not found',
            True,
        ),
        (
            status(waiting("PostStartHookError", 'Exec lifecycle hook ([setup]) failed, message: "hunter2"')),
            "container main cannot start (PostStartHookError)",
            True,
        ),
        (status(exited(1, message="password=hunter2")), "container main exited with code 1", True),
        (
            status(waiting("CrashLoopBackOff"), exited(0)),
            "container main exited with code 0: CrashLoopBackOff",
            True,
        ),
        (status(waiting("PodInitializing"), init=exited(2)), "init container setup exited with code 2", True),
        (status(waiting("PodInitializing"), init=RUNNING), "init container setup has not finished", False),
        (status(waiting("PodInitializing"), init=exited(0)), "a pod has not started", False),
        (status(RUNNING, exited(1, at=EARLY)), "container main runs, but is not ready", False),
        ({}, "a pod has not started", False),
    ],
)
def test_a_status_gives_its_cause(given, cause, sure):
    pod = seen(given)
    assert (pod.part, str(pod.cause), pod.cause.sure) == ("StatefulSet/shop/web", cause, sure)


def pull_error(port):
    return f'rpc error: code = Unknown desc = failed to pull and unpack image "web:2": read tcp 10.0.0.1:{port}: reset'


@pytest.mark.parametrize(
    ("states", "cause"),
    [
        (
            [
                status(waiting("ErrImagePull", pull_error(1))),
                status(waiting("ImagePullBackOff", 'Back-off pulling image "web:2"')),
                status(
                    waiting(
                        "ImagePullBackOff", f'Back-off pulling image "web:2": ErrImagePull: {pull_error(2)}'
                    )
                ),
                status(waiting("ErrImagePull", pull_error(3))),
            ],
            "container main cannot pull the image web:2: read tcp 10.0.0.1:1: reset",
        ),
        (
            [
                status(waiting("CrashLoopBackOff", "back-off 10s restarting failed container=main"), OOM),
                status(waiting("CrashLoopBackOff", "back-off 5m0s restarting failed container=main"), OOM),
                status(RUNNING, OOM),
                status(OOM, OOM),
            ],
            "container main exited with code 137 (OOMKilled): CrashLoopBackOff",
        ),
    ],
)
def test_retries_in_any_order_change_nothing(states, cause):
    first = seen(states[0])
    assert str(first.cause) == cause
    for order in permutations(states):
        pod = first
        for state in order:
            assert (pod := seen(state, pod)) == first


def test_another_error_replaces_the_old_one_and_readiness_ends_it():
    pod = seen(status(waiting("ErrImagePull", "not found")))
    pod = seen(status(waiting("ErrImagePull", "401 Unauthorized")), pod)
    assert pod.cause.detail == "401 Unauthorized"
    pod = seen({"conditions": [{"type": "Ready", "status": "True"}]}, pod)
    assert (pod.part, pod.cause) == ("", None)


@pytest.mark.parametrize(
    ("label", "kind"), [("pod-template-hash", "Deployment"), ("rollouts-pod-template-hash", "Rollout")]
)
def test_a_replica_sets_pod_counts_for_what_made_the_replica_set(label, kind):
    owner = Owner("apps/v1", "ReplicaSet", "web-abc", controller=True)
    meta = Meta("web-abc-x", "shop", labels={label: "abc"}, owner_references=(owner,))
    assert seen({}, meta=meta).part == f"{kind}/shop/web"


def test_a_refusal_is_the_same_whatever_the_pod_was_to_be_called():
    messages = (
        'Error creating: pods "task-bcdfg" is forbidden: exceeded quota: small',
        'create Pod db-0 in StatefulSet db failed error: pods "db-0" is forbidden: exceeded quota: small',
    )
    assert set(map(refusal_text, messages)) == {"a pod is refused: exceeded quota: small"}


def test_a_probes_result_is_kept_only_if_the_kubelet_worded_it():
    for message in (
        "Readiness probe failed: HTTP probe failed with statuscode: 503",
        'Startup probe failed: Get "http://10.0.0.1:80/": dial tcp 10.0.0.1:80: connect: connection refused',
        'Liveness probe failed: service unhealthy (responded with "NOT_SERVING")',
        'MountVolume.SetUp failed for volume "keys" : secret "keys" not found',
    ):
        assert without_output(message) == message
    assert without_output("Readiness probe failed: + mysql -phunter2\nERROR") == "Readiness probe failed"
    redirected = "Readiness probe warning: Probe terminated redirects, Response body: hunter2"
    assert without_output(redirected) == "Readiness probe warning"
