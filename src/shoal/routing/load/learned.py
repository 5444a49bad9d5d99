"""What plans go by, and all that another replica needs to carry on. It changes only at a step."""

import zlib
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

MAX_LENGTH = 8 << 10

_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class Calibration(msgspec.Struct, frozen=True, rename="camel"):
    """How the endpoints turn requests into CPU."""

    idle: _Amount
    """The cores that a pod uses with no requests."""
    idle_error: _Amount
    noise: _Amount
    """How far one pod's reading strays, as a fraction of it."""
    costs: dict[str, tuple[_Amount, _Amount]]
    """By `pod_key`: the pod's CPU over that of a typical one with the same load, and the error of that."""
    samples: _Amount = 20.0
    """How many comparisons `noise` rests on."""


class Learned(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    format: Literal[1]
    zones: dict[str, tuple[_Share, _Share]] | None = None
    """Each zone's share of the demand, and its ceiling. None while they are unknown."""
    phase: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """How far the trials have come, while they run."""
    trial: tuple[str, ...] | None = None
    tried: bool = False
    """Whether the trials have ended with too little evidence."""
    limit: Annotated[float, msgspec.Meta(ge=0, le=100)] | None = None
    """A higher limit that the pods have been seen to bear: for the trials while they run, else for full locality."""
    borne: _Amount = 0.0
    """With that limit, what each pod has been seen to bear: its cores in trials, else its CPU over its request."""
    calibration: Calibration | None = None
    uid: str = ""
    """The Service's, when stored. A copy of a Service must not inherit its evidence."""

    @property
    def is_local(self) -> bool:
        """Whether the limit is raised so far that all traffic stays local, with no need to know the demand."""
        return self.limit is not None and self.phase is None

    @property
    def is_off_peak(self) -> bool:
        """Whether trials run at a higher limit, since the Service is too small for any at its usual one."""
        return self.limit is not None and self.phase is not None

    def text(self, uid: str) -> str:
        """Empty if nothing has been learned."""
        if replace(self, calibration=None) == NOTHING:
            return ""
        return msgspec.json.encode(replace(self, uid=uid), order="sorted").decode()


NOTHING = Learned(format=1)


def read_learned(text: str, uid: str) -> Learned:
    """What is damaged, too long, of another format or another Service's counts as nothing."""
    try:
        learned = msgspec.json.decode(text, type=Learned) if 0 < len(text) <= MAX_LENGTH else NOTHING
    except (msgspec.DecodeError, RecursionError):
        return NOTHING
    shares = (learned.zones or {}).values()
    adds_up = not shares or (
        abs(sum(s for s, _ in shares) - 1) < 0.05 and all(s <= most for s, most in shares)
    )
    whole = (
        adds_up
        and (learned.phase is None) == (learned.trial is None)
        and not (shares and learned.trial is not None)
    )
    return replace(learned, uid="") if whole and learned.uid == uid else NOTHING


def pod_key(name: str) -> str:
    """Short, since every kube-proxy receives what is stored on a slice."""
    return f"{zlib.crc32(name.encode()):08x}"
