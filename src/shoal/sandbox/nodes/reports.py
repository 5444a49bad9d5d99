"""What a kubelet would report about its Node and its Pods, as pure functions."""

from hashlib import sha256

from shoal import names
from shoal.kube.resources import Json
from shoal.sandbox.nodes.layout import REGION, SIMULATED
from shoal.sandbox.nodes.troubles import troubled

BEHAVIOUR = "sandbox.shoal.dev/behaviour"
"""A Pod's annotation: `unready` runs it without ever being ready, `fail` makes it exit with 1, and `crash` and
`oom` put it in a crash loop."""

_CAPACITY = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
_HEALTHY = (
    ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ("Ready", "True", "KubeletReady"),
)
_TERMINATED_BY_SIGTERM = 143
_IMAGES = 35  # A kubelet lists up to 50. This many make a stored Node about 8 KB.


def new_node(name: str, zone: str, address: str, version: str, now: str) -> Json:
    labels = {
        SIMULATED: "true",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        names.REGION: REGION,
        names.ZONE: zone,
    }
    status = {
        "capacity": _CAPACITY,
        "allocatable": _CAPACITY,
        "addresses": [{"type": "InternalIP", "address": address}],
        "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux", "architecture": "amd64"},
        "conditions": node_conditions({}, now),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": status,
    }


def inventory(name: str) -> Json:
    """The part of a real Node's status that gives it its size. etcd stores all of it again with each write."""
    machine = sha256(name.encode()).hexdigest()
    images = []
    for index in range(_IMAGES):
        image = f"registry.example.invalid/team-{index % 7}/service-{index}"
        aliases = [f"{image}@sha256:{sha256(image.encode()).hexdigest()}", f"{image}:v1.{index}.0"]
        images.append({"names": aliases, "sizeBytes": (_IMAGES - index) * 10_000_019})
    info = {
        "machineID": machine[:32],
        "systemUUID": machine[16:48],
        "bootID": machine[32:],
        "kernelVersion": "6.1.0-simulated",
        "osImage": "Simulated Linux",
        "containerRuntimeVersion": "simulated://1.0.0",
    }
    return {"images": images, "nodeInfo": info}


def heartbeat_patch(node: Json, now: str) -> Json:
    """A strategic merge patch. As a kubelet's does, it names only the conditions' fields that change."""
    before = {c["type"]: c for c in _conditions(node)}
    own = {type for type, _, _ in _HEALTHY}
    changes = [
        {k: v for k, v in c.items() if k == "type" or before.get(c["type"], {}).get(k) != v}
        for c in node_conditions(node, now)
        if c["type"] in own
    ]
    return {"status": {"conditions": changes}}


def node_conditions(node: Json, now: str) -> list[Json]:
    wanted = [
        {"type": type, "status": status, "reason": reason, "lastHeartbeatTime": now}
        for type, status, reason in _HEALTHY
    ]
    return _merged(node, wanted, now)


def holds(obj: Json, condition: str) -> bool:
    return any(c["type"] == condition and c["status"] == "True" for c in _conditions(obj))


def has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def next_pod_status(pod: Json, host_address: str, address: str, now: str) -> Json | None:
    """The fields of the status that take a Pod one step on, or None if it is at rest."""
    if has_ended(pod):
        return None
    spec, status = pod["spec"], pod["status"]
    behaviour = pod["metadata"].get("annotations", {}).get(BEHAVIOUR)
    if "deletionTimestamp" not in pod["metadata"]:
        started = status.get("startTime", now)
        if trouble := troubled(pod, behaviour, _containers(spec, None, True, started, now), now):
            return _with_trouble(pod, trouble, host_address, address, now)
    running = status.get("phase") == "Running"
    exit_code = _exit_code(pod, behaviour) if running or "deletionTimestamp" in pod["metadata"] else None
    containers_ready = exit_code is None and behaviour not in ("unready", "fail")
    ready = containers_ready and all(holds(pod, g["conditionType"]) for g in spec.get("readinessGates", ()))
    wanted = {
        "PodScheduled": True,
        "PodReadyToStartContainers": exit_code is None,
        "Initialized": True,
        "ContainersReady": containers_ready,
        "Ready": ready,
    }
    generation = pod["metadata"].get("generation")
    # Servers before 1.34 drop the field.
    observed = status.get("observedGeneration", generation) == generation
    if running and exit_code is None and observed and all(holds(pod, c) == on for c, on in wanted.items()):
        return None
    return {
        "phase": "Running" if exit_code is None else "Failed" if exit_code else "Succeeded",
        **_facts(pod, host_address, address, wanted, now),
        **_containers(spec, exit_code, containers_ready, status.get("startTime", now), now),
    }


def _with_trouble(pod: Json, trouble: Json, host_address: str, address: str, now: str) -> Json | None:
    if all((pod["status"].get(field) or []) == value for field, value in trouble.items()):
        return None
    wanted = {
        "PodScheduled": True,
        "PodReadyToStartContainers": True,
        "Initialized": all(each["ready"] for each in trouble["initContainerStatuses"]),
        "ContainersReady": False,
        "Ready": False,
    }
    return trouble | _facts(pod, host_address, address, wanted, now)


def _facts(pod: Json, host_address: str, address: str, wanted: dict[str, bool], now: str) -> Json:
    return {
        "observedGeneration": pod["metadata"].get("generation"),
        "startTime": pod["status"].get("startTime", now),
        "hostIP": host_address,
        "hostIPs": [{"ip": host_address}],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": _merged(pod, [{"type": c, "status": str(on)} for c, on in wanted.items()], now),
    }


def _containers(spec: Json, exit_code: int | None, containers_ready: bool, started: str, now: str) -> Json:
    return {
        "containerStatuses": [
            _container(c, exit_code, containers_ready, started, now) for c in spec["containers"]
        ],
        "initContainerStatuses": [
            _container(c, exit_code, containers_ready, started, now)
            if c.get("restartPolicy") == "Always"  # A sidecar.
            else _container(c, 0, True, started, started)
            for c in spec.get("initContainers", ())
        ],
    }


def _exit_code(pod: Json, behaviour: str | None) -> int | None:
    """How its containers end now; None if they go on."""
    policy = pod["spec"].get("restartPolicy", "Always")
    if "deletionTimestamp" in pod["metadata"]:
        # A server shuts down cleanly. A task has been cut short, and its Job must not count it as done.
        return 0 if policy == "Always" else _TERMINATED_BY_SIGTERM
    if behaviour == "fail":
        return 1 if policy == "Never" else None
    return None if policy == "Always" or behaviour == "unready" else 0


def _container(container: Json, exit_code: int | None, ready: bool, started: str, now: str) -> Json:
    state: Json = {"running": {"startedAt": started}}
    if exit_code is not None:
        reason = "Error" if exit_code else "Completed"
        state = {
            "terminated": {"exitCode": exit_code, "reason": reason, "startedAt": started, "finishedAt": now}
        }
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": ready,
        "started": exit_code is None,
        "restartCount": 0,
        "state": state,
    }


def _conditions(obj: Json) -> list[Json]:
    return obj.get("status", {}).get("conditions") or []


def _merged(obj: Json, wanted: list[Json], now: str) -> list[Json]:
    """Other writers' conditions stay, and so does the transition time of one that has not changed."""
    merged = {c["type"]: c for c in _conditions(obj)}
    for condition in wanted:
        before = merged.get(condition["type"], {})
        same = before.get("status") == condition["status"]
        merged[condition["type"]] = (before if same else {"lastTransitionTime": now}) | condition
    return list(merged.values())
