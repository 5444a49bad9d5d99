"""The client's verbs for subresources that are not read or patched as JSON."""

import math
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from shoal.errors import InputError, ShoalError
from shoal.kube.errors import KubeError, NotFound, NotServed, TooManyRequests
from shoal.kube.http.transport import Transport, refusal
from shoal.kube.resources import PODS, Json, Resource
from shoal.kube.throttling import never_wait, on_throttle
from shoal.units import Duration, seconds

if TYPE_CHECKING:
    from shoal.kube.pod_streams import Opener

MAX_OUTPUT_BYTES = 64 << 20
"""For a log that is read whole, one line of a followed log, and a command's output."""
_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount", namespaced=True)
_V4, _V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"


@dataclass(frozen=True)
class Token:
    """A service account's `token`, and the time at which it `expires`."""

    token: str = field(repr=False)
    expires: datetime


@dataclass(frozen=True)
class ExecResult:
    """How a command in a container ended: its exit `code`, and its `stdout` and `stderr` as bytes."""

    code: int
    stdout: bytes = field(repr=False)
    stderr: bytes = field(repr=False)

    @property
    def text(self) -> str:
        """The standard output, decoded."""
        return self.stdout.decode(errors="replace")


class ExecFailed(ShoalError):
    """A command in a container exited with an error. Its output is in `result`, since it may hold a credential."""

    def __init__(self, message: str, result: ExecResult) -> None:
        super().__init__(message)
        self.result = result


class SubresourceVerbs(ABC):
    namespace: str
    timeout: float
    transport: Transport
    _guard: Callable[[], None] | None

    @abstractmethod
    async def _one(
        self,
        verb: str,
        resource: Resource,
        namespace: str | None,
        name: str | None,
        subresource: str = "",
        body: Any = None,
    ) -> Json: ...

    @abstractmethod
    async def patch(
        self,
        resource: Resource | str,
        name: str,
        patch: object,
        namespace: str | None = None,
        *,
        subresource: str = "",
    ) -> Json: ...

    async def scale(
        self, resource: Resource | str, name: str, replicas: int, namespace: str | None = None
    ) -> None:
        """Sets the replicas of anything that `kubectl scale` can. Declare it in `uses=`, as `"deployments/scale"`."""
        await self.patch(resource, name, {"spec": {"replicas": replicas}}, namespace, subresource="scale")

    async def evict(self, pod: str, namespace: str | None = None, *, uid: str | None = None) -> bool:
        """Evicts a pod, if it still has any `uid` given. Declare `"pods/eviction"` in `uses=`.

        It returns False if a disruption budget forbids that now, and True if the pod is going or gone.
        """
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        options = {"deleteOptions": {"preconditions": {"uid": uid}}}
        # A budget's refusal is a 429 too, and waiting it out could take minutes.
        waiting = on_throttle.set(never_wait)
        try:
            await self._one("create", PODS, namespace, pod, "eviction", eviction | options)
        except NotServed:
            raise
        except NotFound:
            pass
        except TooManyRequests as error:
            if "DisruptionBudget" not in error.causes:
                raise
            return False
        finally:
            on_throttle.reset(waiting)
        return True

    async def token(
        self,
        account: str,
        namespace: str | None = None,
        *,
        audiences: Sequence[str] = (),
        lifetime: Duration = "1h",
    ) -> Token:
        """A new token of a service account, for those `audiences`. Declare `"serviceaccounts/token"` in `uses=`.

        The `lifetime` must be at least ten minutes, and the server may grant less than you ask.
        """
        names = [audiences] if isinstance(audiences, str) else list(audiences)
        spec = {"audiences": names, "expirationSeconds": math.ceil(seconds(lifetime))}
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        status = (await self._one("create", _ACCOUNTS, namespace, account, "token", request))["status"]
        return Token(status["token"], datetime.fromisoformat(status["expirationTimestamp"]))

    async def logs(
        self,
        pod: str,
        namespace: str | None = None,
        *,
        container: str = "",
        tail: int | None = None,
        since: Duration | None = None,
        previous: bool = False,
    ) -> str:
        """A container's log so far, up to 64 MiB. Declare `"pods/log"` in `uses=`.

        `tail` keeps the last lines, and `since` those that are younger. `previous` reads the container's last run.
        """
        log = bytearray()
        async for piece in self._log(pod, namespace, container, tail, since, previous=previous):
            log += piece
            if len(log) > MAX_OUTPUT_BYTES:
                raise KubeError(
                    f"the log of {pod} is over {MAX_OUTPUT_BYTES >> 20} MiB: pass tail= or since="
                )
        return log.decode(errors="replace")

    async def follow_logs(
        self,
        pod: str,
        namespace: str | None = None,
        *,
        container: str = "",
        tail: int | None = None,
        since: Duration | None = None,
    ) -> AsyncGenerator[str, None]:
        """Yields the lines of a container's log until the container ends. The options are those of `logs`.

        A line comes without its line break, and may have up to 64 MiB.
        """
        unfinished = bytearray()
        async for piece in self._log(pod, namespace, container, tail, since, follow=True):
            unfinished += piece
            if b"\n" in piece:
                *lines, unfinished = unfinished.split(b"\n")
                for line in lines:
                    yield line.decode(errors="replace")
            elif len(unfinished) > MAX_OUTPUT_BYTES:
                raise KubeError(f"a line in the log of {pod} is over {MAX_OUTPUT_BYTES >> 20} MiB")
        if unfinished:
            yield unfinished.decode(errors="replace")

    async def exec(
        self,
        pod: str,
        command: Sequence[str],
        namespace: str | None = None,
        *,
        container: str = "",
        stdin: bytes | str | None = None,
        check: bool = True,
    ) -> ExecResult:
        """Runs `command`, a list of words, in a container with no shell. Declare `"pods/exec"` in `uses=`.

        An exit code other than 0 raises `ExecFailed`, unless `check` is false. The output may have up to 64 MiB.
        The words go into the audit log, so pass secrets on `stdin`, which needs Kubernetes 1.30. Cancelling the call
        does not stop the command.
        """
        from shoal.kube.pod_streams import run_command

        if isinstance(command, str) or not command:
            raise InputError('a command is a list of words, such as ["sh", "-c", "ls /"]')
        action = f"run {command[0]} in pod {pod}"
        query = {"command": command, "container": container, "stdout": True, "stderr": True}
        # Only version 5 can tell a command that its input has ended.
        protocols = [_V5, _V4] if stdin is None else [_V5]
        url = self._url(pod, namespace, "exec", query | {"stdin": stdin is not None})
        data = stdin.encode() if isinstance(stdin, str) else stdin
        result = ExecResult(
            *await run_command(action, self._opener(action, url, protocols), data, MAX_OUTPUT_BYTES)
        )
        if check and result.code:
            raise ExecFailed(f"{command[0]} in pod {pod} exited with {result.code}", result)
        return result

    def port_forward(
        self, pod: str, port: int, namespace: str | None = None
    ) -> AbstractAsyncContextManager[tuple[str, int]]:
        """Use it with `async with` to get a host and port on loopback that lead to the pod's `port`.

        Declare `"pods/portforward"` in `uses=`. Any process in your pod can use the address while it is open.
        A connection cannot be closed in one direction only.
        """
        from shoal.kube.pod_streams import forward_port

        action = f"forward to port {port} of pod {pod}"
        url = self._url(pod, namespace, "portforward", {"ports": port})
        return forward_port(action, self._opener(action, url, [_V4]))

    async def _log(
        self,
        pod: str,
        namespace: str | None,
        container: str,
        tail: int | None,
        since: Duration | None,
        **flags: bool,
    ) -> AsyncIterator[bytes]:
        age = None if since is None else math.ceil(seconds(since))
        url = self._url(
            pod, namespace, "log", {"container": container, "tailLines": tail, "sinceSeconds": age} | flags
        )
        async with self.transport.stream(url, headers={"Accept": "*/*"}, timeout=self.timeout) as stream:
            if stream.status != 200:
                raise await refusal(f"read the log of pod {pod}", stream)
            while piece := await stream.read():
                yield piece

    def _url(self, pod: str, namespace: str | None, subresource: str, query: Json) -> str:
        given = {key: "true" if value is True else value for key, value in query.items()}
        kept = {key: value for key, value in given.items() if value is not False and value not in (None, "")}
        return f"{PODS.path(namespace or self.namespace, pod, subresource)}?{urlencode(kept, doseq=True)}"

    def _opener(self, action: str, url: str, protocols: Sequence[str]) -> "Opener":
        from shoal.kube.http.channels import open_channels

        return partial(open_channels, self.transport, action, url, protocols, self.timeout, self._guard)
