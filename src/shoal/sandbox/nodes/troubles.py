"""Pods that cannot run, with the statuses that a kubelet on containerd gives them. Pure.

A real kubelet tries again for ever. This one fails once, backs off, and rests until the status is changed.
"""

from shoal.kube.resources import Json

MISSING_TAG = ":missing"
"""An image with this tag cannot be pulled."""
CRASHES = {"crash": (1, "Error"), "oom": (137, "OOMKilled")}
"""By behaviour: how the pod's first container exits."""
_FIELDS = ("initContainerStatuses", "containerStatuses")


def troubled(pod: Json, behaviour: str | None, healthy: Json, now: str) -> Json | None:
    """The phase and the containers' statuses one step on, given those of a healthy pod. None if it is one."""
    spec, status = pod["spec"], pod["status"]
    before = {c["name"]: c for field in _FIELDS for c in status.get(field) or ()}
    inits, mains = (list(healthy[field]) for field in _FIELDS)
    for index, each in enumerate(inits):
        if each["image"].endswith(MISSING_TAG):
            inits[index:] = [_unpulled(each, before), *map(_initializing, inits[index + 1 :])]
            return _status("Pending", inits, list(map(_initializing, mains)))
    if any(each["image"].endswith(MISSING_TAG) for each in mains):
        mains = [_unpulled(each, before) if each["image"].endswith(MISSING_TAG) else each for each in mains]
        return _status("Pending", inits, mains)
    if behaviour not in CRASHES:
        return None
    code, reason = CRASHES[behaviour]
    exit = {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now}
    if spec.get("restartPolicy") == "Never":
        ended = _stopped(mains[0], {"terminated": exit})
        return _status("Failed", inits, [ended, *mains[1:]])
    return _status(
        "Running", inits, [_crashed(pod, before.get(mains[0]["name"], mains[0]), exit), *mains[1:]]
    )


def _status(phase: str, inits: list[Json], mains: list[Json]) -> Json:
    return {"phase": phase, "initContainerStatuses": inits, "containerStatuses": mains}


def _stopped(container: Json, state: Json) -> Json:
    return container | {"ready": False, "started": False, "state": state}


def _initializing(container: Json) -> Json:
    return _stopped(container, {"waiting": {"reason": "PodInitializing"}})


def _unpulled(container: Json, before: dict[str, Json]) -> Json:
    image = container["image"]
    error = (
        f'rpc error: code = NotFound desc = failed to pull and unpack image "{image}": '
        f'failed to resolve reference "{image}": {image}: not found'
    )
    waiting = {"reason": "ErrImagePull", "message": error}
    last = before.get(container["name"], {}).get("state", {}).get("waiting", {}).get("reason")
    if last in ("ErrImagePull", "ImagePullBackOff"):
        message = f'Back-off pulling image "{image}": ErrImagePull: {error}'
        waiting = {"reason": "ImagePullBackOff", "message": message}
    return _stopped(container, {"waiting": waiting})


def _crashed(pod: Json, container: Json, exit: Json) -> Json:
    state, meta = container["state"], pod["metadata"]
    if state.get("waiting", {}).get("reason") == "CrashLoopBackOff":
        return container
    if "terminated" not in state:
        return _stopped(container, {"terminated": exit}) | {"restartCount": container["restartCount"] + 1}
    where = f"container={container['name']} pod={meta.get('name')}_{meta.get('namespace')}({meta.get('uid')})"
    waiting = {"reason": "CrashLoopBackOff", "message": f"back-off 10s restarting failed {where}"}
    return _stopped(container, {"waiting": waiting}) | {"lastState": state}
