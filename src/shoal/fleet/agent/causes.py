"""Why a pod is not ready, from its own status. Pure.

A kubelet that retries changes a pod's status at each attempt. A cause must stay the same through all of that,
or each attempt would be a write to the hub. So it has no pod's name, count or time in its text.
"""

import re
import sys
from datetime import datetime

import msgspec

from shoal import Struct

NOT_STARTED = "a pod has not started"
_DETAIL_LENGTH = 400
_PULLING = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "SignatureValidationFailed")
_STARTING = ("", "ContainerCreating", "PodInitializing")
_RUNTIME_ERRORS = ("StartError", "ContainerCannotRun")
"""Only these exits have the runtime's message. Any other's is the container's own output, and may be secret."""
_BACK_OFF = re.compile(r'Back-off pulling image "[^"]*"(: ErrImagePull)?(: )?')
_PULL_WRAPPING = re.compile(
    r'rpc error: code = \w+ desc = |failed to (pull and unpack image|resolve reference) "[^"]*": '
)
_PROBE = re.compile(r"\w+ probe (failed|warning)(?=:)")
_KUBELETS_OWN = re.compile(
    r': (HTTP probe failed with statuscode|Get "https?://|dial tcp |service unhealthy |timeout: |command timed out)'
)
"""How the kubelet reports on a probe. Anything else is what a probe's command printed, or a response's body."""
_VOLATILE = re.compile(r"\S*\d\S*")


class Cause(msgspec.Struct, frozen=True, gc=False):
    text: str
    detail: str = ""
    """The member's own words."""
    sure: bool = True
    """If not, a healthy pod passes through this too, and it counts only once it has lasted."""
    started: bool = False
    """The pod's containers have run."""
    unschedulable: bool = False
    since: datetime | None = None
    claims: bool = False
    """It has no node, and mounts claims that may be why."""

    def __str__(self) -> str:
        return f"{self.text}: {self.detail}" if self.detail else self.text


class PodCondition(Struct):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Detail(Struct):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: datetime | None = None


class _State(Struct):
    waiting: _Detail | None = None
    terminated: _Detail | None = None


class _Container(Struct):
    name: str = ""
    image: str = ""
    ready: bool = False
    state: _State = msgspec.field(default_factory=_State)
    last_state: _State = msgspec.field(default_factory=_State)


class PodStatus(Struct):
    conditions: list[PodCondition] | None = None
    # Most pods are ready, and then these are never decoded.
    init_container_statuses: msgspec.Raw = msgspec.Raw(b"null")
    container_statuses: msgspec.Raw = msgspec.Raw(b"null")

    def condition(self, type: str) -> PodCondition:
        return next((each for each in self.conditions or () if each.type == type), _ABSENT)

    def containers(self) -> list[tuple[bool, _Container]]:
        """Each with whether it is an init container."""
        lists = (True, self.init_container_statuses), (False, self.container_statuses)
        return [(init, each) for init, raw in lists for each in _CONTAINERS.decode(raw) or ()]


_ABSENT = PodCondition()
_CONTAINERS: msgspec.json.Decoder[list[_Container] | None] = msgspec.json.Decoder(list[_Container] | None)


def gist(text: str) -> str:
    """What is left without the addresses, counts, durations and ids that differ between two attempts."""
    return _VOLATILE.sub("", text)


def clipped(text: str) -> str:
    """On one line. An error's root is at its end, so the middle goes."""
    text, half = " ".join(text.split()).rstrip("."), _DETAIL_LENGTH // 2
    return text if len(text) <= _DETAIL_LENGTH else f"{text[:half]} ... {text[-half:]}"


def without_output(message: str) -> str:
    """An Event's message, less what a container printed. That may be secret, and the message goes to the hub."""
    probe = _PROBE.match(message)
    return probe[0] if probe and not _KUBELETS_OWN.match(message, probe.end()) else message


def steady(old: Cause | None, new: Cause | None) -> Cause | None:
    """`new`, in the words of `old` if it adds nothing to them."""
    if old and new and old.text == new.text and (not new.detail or gist(old.detail) == gist(new.detail)):
        return msgspec.structs.replace(new, detail=old.detail)
    return new


def before_scheduling(status: PodStatus, created: datetime | None, claims: bool) -> Cause | None:
    scheduled = status.condition("PodScheduled")
    if (scheduled.status, scheduled.reason) == ("False", "Unschedulable"):
        detail = sys.intern(clipped(scheduled.message.partition(" preemption:")[0]))
        since = scheduled.last_transition_time
        return Cause("no node takes a pod", detail, unschedulable=True, since=since, claims=claims)
    if scheduled.status == "False" or claims:
        detail = clipped(scheduled.message)
        return Cause("a pod is not scheduled", detail, sure=False, since=created, claims=claims)
    return None


def on_a_node(status: PodStatus, created: datetime | None) -> Cause | None:
    ready = status.condition("Ready")
    if ready.status == "True":
        return None
    since = ready.last_transition_time or created
    pending = [(init, each) for init, each in status.containers() if not (each.ready or _is_done(init, each))]
    for init, each in pending:
        if cause := _failing(_name(init, each), each, since):
            return cause
    for init, each in pending:
        if not each.state.waiting:
            text = f"{_name(init, each)} {'has not finished' if init else 'runs, but is not ready'}"
            return Cause(sys.intern(text), sure=False, started=True, since=since)
    if pending or not status.containers():
        return Cause(NOT_STARTED, sure=False, since=since)
    detail = clipped(ready.message) or "its node may be down"
    return Cause("a pod is not ready, though its containers were", detail, False, True, since=since)


def exit_of(status: PodStatus) -> str:
    """Why a pod that has ended failed, if a container is the cause."""
    for init, each in status.containers():
        if (ended := each.state.terminated) and ended.exit_code:
            return str(_exited(_name(init, each), ended, ""))
    return ""


def _name(init: bool, container: _Container) -> str:
    return f"{'init ' if init else ''}container {container.name}"


def _is_done(init: bool, container: _Container) -> bool:
    return init and container.state.terminated is not None and container.state.terminated.exit_code == 0


def _failing(name: str, container: _Container, unready_since: datetime | None) -> Cause | None:
    waiting, last = container.state.waiting, container.state.terminated or container.last_state.terminated
    reason = waiting.reason if waiting else ""
    if waiting and reason in _PULLING:
        # Older kubelets leave the error out while they back off.
        error = clipped(_PULL_WRAPPING.sub("", _BACK_OFF.sub("", waiting.message)))
        return Cause(sys.intern(f"{name} cannot pull the image {container.image[:300]}"), sys.intern(error))
    if waiting and reason == "CreateContainerConfigError":
        # Its message names the pod only in brackets at the end.
        return Cause(sys.intern(f"{name} cannot start: {clipped(waiting.message.partition(' (pod: ')[0])}"))
    if (
        waiting
        and reason not in (*_STARTING, "CrashLoopBackOff")
        and not (last and reason == "RunContainerError")
    ):
        # A lifecycle hook's error quotes the hook's output.
        detail = "" if reason == "PostStartHookError" else clipped(waiting.message)
        return Cause(f"{name} cannot start ({reason[:64]})", detail)
    if last is None:
        return Cause(f"{name} keeps exiting", reason, started=True) if reason == "CrashLoopBackOff" else None
    # An exit that the pod has recovered from is not why it is unready now. The kubelet notes an exit a little late.
    recovered = unready_since and last.finished_at and (unready_since - last.finished_at).total_seconds() > 10
    if recovered and not waiting and not container.state.terminated:
        return None
    cause = _exited(name, last, reason if reason == "CrashLoopBackOff" else "")
    # One of a Job's containers may well finish before the others.
    return cause if last.exit_code or container.last_state.terminated else None


def _exited(name: str, ended: _Detail, detail: str) -> Cause:
    if ended.reason in _RUNTIME_ERRORS:
        return Cause(f"{name} cannot start ({ended.reason})", clipped(ended.message))
    reason = "" if ended.reason in ("", "Error", "Completed") else f" ({ended.reason[:64]})"
    return Cause(sys.intern(f"{name} exited with code {ended.exit_code}{reason}"), detail, started=True)
