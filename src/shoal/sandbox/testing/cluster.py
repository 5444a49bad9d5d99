"""One test's view of a control plane: a namespace, an operator, and a few verbs without `await`."""

import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import msgspec

from shoal.errors import InputError, ShoalError
from shoal.kube.documents import parse_documents
from shoal.kube.errors import NotFound
from shoal.kube.models.codec import decode_like, encode
from shoal.kube.resources import EVENTS, Json, Resource
from shoal.kube.selectors import labels_text
from shoal.runtime.api.kinds import Kind, decoder, to_json
from shoal.runtime.cache.sources import resolve
from shoal.sandbox.component import LOOPBACK, free_port
from shoal.sandbox.nodes.layout import STOPPED
from shoal.sandbox.replica_process import ReplicaProcess
from shoal.sandbox.sync_client import SyncClient
from shoal.sandbox.testing.expectations import Expectation, describe, shortfall
from shoal.sandbox.testing.installer import CRD, MANAGER, Installer, as_objects, read_objects
from shoal.sandbox.testing.leftovers import Leftovers
from shoal.sandbox.testing.measuring import coverage_variables
from shoal.sandbox.testing.scenario import Scenario
from shoal.sandbox.waiting import eventually
from shoal.sharding.status import read_status

_T = TypeVar("_T")
_List = list
_Labels = str | Mapping[str, str] | None
_START_SECONDS = 90


class Cluster:
    """What the pytest fixture `cluster` gives: a new namespace on a real control plane, with your operator running.

    `@pytest.mark.shoal(...)` on a module, class or test sets it up. A nearer mark overrides the arguments it gives.

    - `operator`, the first, is the file or module to run. Files are looked for beside the test, then in pytest's root.
    - `replicas` is how many to start, by default 1. With 0, start them with `scale`.
    - `manifests` lists YAML files to apply first. A CRD among them replaces the generated one.
    - `nodes` and `zones`, by default 0 and 3, are the simulated nodes. Without nodes, pods stay pending.
    - `flags` lists more flags for `shoal run`.
    - `admin=True` runs the operator as an administrator, instead of under its generated role.

    A kind is a kubectl name, which gives dicts, or a class. A `namespace` is by default the test's. No method needs
    `await`, and a refused request raises an `ApiError`.
    """

    def __init__(self, installer: Installer, scenario: Scenario, directory: Path) -> None:
        self.plane = installer.plane
        """The control plane. `plane.stop_nodes("node-0")` stops a node, which counts as lost after 15 s."""
        self.plane.check()
        self.namespace = _unique_name()
        """The test's own namespace."""
        self.kubeconfig = self.plane.kubeconfig_for(MANAGER, ["system:masters"], namespace=self.namespace)
        """The path of an administrator's kubeconfig for that namespace."""
        self._started: _List[ReplicaProcess] = []
        """Every replica of this test, ended or not."""
        self._installer = installer
        self._scenario = scenario
        self._directory = directory
        self._api = SyncClient(self.kubeconfig)
        self._leftovers = Leftovers(self._api)
        self._namespaces = {self.namespace}
        self._operator = ""
        self._operator_kubeconfig = self.kubeconfig
        self._coverage = coverage_variables()
        self._webhook = f"{LOOPBACK}:{free_port()}"

    def _open(self) -> None:
        """The fixture calls this and `_close`."""
        self._create_namespace(self.namespace)
        given = [obj for file in self._scenario.manifests for obj in read_objects(file)]
        definitions = [obj for obj in given if obj["kind"] == CRD]
        self._installer.define(self._api, definitions)
        objects = [obj for obj in given if obj["kind"] != CRD]
        if self._scenario.operator:
            install = self._installer.generate(
                self._api, self._scenario, definitions, f"https://{self._webhook}"
            )
            self._operator = install.operator
            for name in sorted(install.resources):
                self._leftovers.follow(self._resolve(name))
            objects += install.objects
        for obj in objects:
            # An operator that is limited to some namespaces has a role in each.
            if namespace := obj.get("metadata", {}).get("namespace"):
                self._create_namespace(namespace)
            self._apply(obj)
        if self._operator:
            if not self._scenario.admin:
                self._operator_kubeconfig = self.plane.service_account_kubeconfig(
                    self.namespace, self._operator
                )
            self.scale(self._scenario.replicas)

    def _close(self) -> None:
        with ExitStack() as last_first:
            last_first.callback(self._api.close)
            last_first.callback(self._leftovers.remove, self._namespaces)
            last_first.callback(self._start_stopped_nodes)
            last_first.callback(self._installer.stop_converting, self._api)
            for replica in self._started:
                last_first.enter_context(replica)
            # A replica that is killed saves no coverage data.
            for replica in self.replicas if self._coverage else ():
                last_first.callback(replica.process.stop, _START_SECONDS)
            if self.replicas:
                self._leftovers.finalize()

    @property
    def replicas(self) -> _List[ReplicaProcess]:
        """The replicas that run now. Each has `log`, `metrics().total(name)` and `process.kill()`."""
        return [replica for replica in self._started if replica.process.poll() is None]

    @property
    def log(self) -> str:
        """What every replica has logged."""
        return "".join(replica.log for replica in self._started)

    def scale(self, replicas: int) -> None:
        """Starts replicas, or stops the newest gracefully, and waits until the rest are ready and share the work."""
        __tracebackhide__ = True
        if not self._scenario.operator:
            raise InputError('there is no operator to scale: name one with @pytest.mark.shoal("sites.py")')
        for replica in self.replicas[replicas:]:
            replica.process.stop(_START_SECONDS)
        while len(running := self.replicas) < replicas:
            name = f"replica-{len(self._started)}"
            # One port stands for the Service, so the first replica answers every admission request.
            flags = [
                f"--webhook-url=https://{self._webhook}",
                f"--webhook-listen={'0' if running else self._webhook}",
            ]
            self._started.append(
                ReplicaProcess(
                    self._scenario.operator,
                    self._operator_kubeconfig,
                    name,
                    self._directory / f"{name}.log",
                    [*flags, *self._scenario.flags],
                    {"KUBECONFIG": str(self._operator_kubeconfig), **self._coverage},
                )
            )
        if running:
            eventually(lambda: self._are_settled(running), _START_SECONDS)

    def new_namespace(self, labels: Mapping[str, str] | None = None) -> str:
        """Creates another namespace with those `labels`, and returns its name."""
        self._namespaces.add(name := _unique_name())
        self._apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return name

    @overload
    def apply(self, what: str | Path) -> _List[Json]: ...
    @overload
    def apply(self, what: _T) -> _T: ...
    def apply(self, what: Any) -> Any:
        """Applies a dict or a typed object, and returns it as stored. For YAML text or a `Path`, it returns a list."""
        __tracebackhide__ = True
        if isinstance(what, Path):
            return [self._apply(obj) for obj in read_objects(what)]
        if isinstance(what, str):
            if "\n" not in what and ":" not in what:
                raise InputError(f"{what!r} is not YAML: give a file as pathlib.Path({what!r})")
            documents = parse_documents(what.encode(), "the YAML text")
            return [self._apply(obj) for obj in as_objects(documents, "the YAML text")]
        stored = self._apply(to_json(what))
        return (
            stored
            if isinstance(what, Mapping)
            else decode_like(what, encode(stored), decoder(cast(type, type(what))))
        )

    def patch(self, kind: Kind, name: str, patch: object, namespace: str | None = None) -> Any:
        """Merges `patch` into an object. None removes a field."""
        __tracebackhide__ = True
        return _decoded(kind, self._api.patch(self._resolve(kind), name, patch, namespace))

    @overload
    def get(self, kind: type[_T], name: str, namespace: str | None = None) -> _T | None: ...
    @overload
    def get(self, kind: str, name: str, namespace: str | None = None) -> Json | None: ...
    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Any:
        """An object, or None."""
        __tracebackhide__ = True
        obj = self._get(self._resolve(kind), name, namespace)
        return obj and _decoded(kind, obj)

    @overload
    def list(self, kind: type[_T], namespace: str | None = None, *, labels: _Labels = None) -> _List[_T]: ...
    @overload
    def list(self, kind: str, namespace: str | None = None, *, labels: _Labels = None) -> _List[Json]: ...
    def list(self, kind: Kind, namespace: str | None = None, *, labels: _Labels = None) -> _List[Any]:
        """The objects that match `labels`: in the test's namespace, in another, or with `""` in all."""
        __tracebackhide__ = True
        namespace = self.namespace if namespace is None else namespace
        found = self._api.list(self._resolve(kind), namespace, labels=labels_text(labels))
        return [_decoded(kind, obj) for obj in found]

    def delete(self, kind: Kind, name: str, namespace: str | None = None) -> None:
        """Asks for an object's deletion. `wait_gone` waits for it."""
        __tracebackhide__ = True
        self._api.delete(self._resolve(kind), name, namespace)

    def wait_for(
        self,
        kind: Kind,
        name: str,
        expected: Expectation = None,
        *,
        namespace: str | None = None,
        timeout: float = 30,
    ) -> Any:
        """Returns the object once it exists and is as `expected`, or fails after `timeout` seconds with its Events.

        `expected` may be a condition, as in `"Ready"` or `"Ready=False"`. One about an earlier generation does not
        count. Or it is a function of the object that returns something true. `AssertionError`, `KeyError`,
        `IndexError` and `AttributeError` from it mean "not yet".
        """
        __tracebackhide__ = True

        def problem(obj: Json | None) -> str:
            return "it does not exist" if obj is None else shortfall(expected, obj, _decoded(kind, obj))

        return _decoded(kind, self._wait(self._resolve(kind), name, namespace, timeout, problem))

    def wait_gone(self, kind: Kind, name: str, *, namespace: str | None = None, timeout: float = 30) -> None:
        """Returns once the object does not exist, or fails after `timeout` seconds."""
        __tracebackhide__ = True
        self._wait(
            self._resolve(kind), name, namespace, timeout, lambda obj: "it still exists" if obj else ""
        )

    def kubectl(self, *args: str, input: str | None = None) -> str:
        """Runs kubectl in the test's namespace and returns its output. A failure raises `ShoalError`."""
        __tracebackhide__ = True
        return self.plane.kubectl(*args, input=input, kubeconfig=self.kubeconfig)

    def _wait(
        self,
        resource: Resource,
        name: str,
        namespace: str | None,
        timeout: float,
        problem: Callable[[Json | None], str],
    ) -> Json | None:
        __tracebackhide__ = True
        deadline = time.monotonic() + timeout
        while why := problem(obj := self._get(resource, name, namespace)):
            if time.monotonic() >= deadline:
                if obj:
                    events = self._api.list(EVENTS, fields=f"involvedObject.uid={obj['metadata']['uid']}")
                    why += f"\n\n{describe(obj, events)}"
                raise AssertionError(f"waited {timeout:g} s for {resource.kind} {name}, but {why}")
            time.sleep(0.05)
        return obj

    def _resolve(self, kind: Kind) -> Resource:
        return self._api.run(resolve(self._api.client, kind))

    def _get(self, resource: Resource, name: str, namespace: str | None) -> Json | None:
        try:
            return self._api.get(resource, name, namespace)
        except NotFound:
            return None

    def _apply(self, obj: Json) -> Json:
        __tracebackhide__ = True
        if obj.get("kind") == CRD:
            self._installer.define(self._api, [obj])
            return self._api.get("customresourcedefinitions", obj["metadata"]["name"])
        self._leftovers.follow(self._api.resource_of(obj))
        # What `get` returned can be changed and applied, whatever has been written since.
        metadata = {
            k: v for k, v in obj.get("metadata", {}).items() if k not in ("managedFields", "resourceVersion")
        }
        return self._api.apply(obj | {"metadata": metadata}, manager=MANAGER)

    def _create_namespace(self, name: str) -> None:
        if self.get("namespaces", name) is None:
            self._api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def _are_settled(self, replicas: Sequence[ReplicaProcess]) -> bool:
        for replica in replicas:
            if replica.process.poll() is not None:
                last = (replica.log.strip().splitlines() or ["it logged nothing"])[-1]
                raise ShoalError(f"the operator did not start: {last.removeprefix('shoal: ')}")
            status, text = replica.get("/readyz")
            assert status == 200, f"{replica.identity} is not ready: {text.strip()}"
        try:
            shares = self._api.run(read_status(self._api.client, self._operator, time.time()))
        except ShoalError:
            return True  # An operator with only admission handlers has no table.
        states = {member.name: member.state for member in shares.members}
        assert not shares.unowned and set(states.values()) == {"active"}, f"buckets are moving: {states}"
        return len(states) >= len(replicas)

    def _start_stopped_nodes(self) -> None:
        nodes = [node["metadata"] for node in self.list("nodes")] if self.plane.nodes else []
        if stopped := [node["name"] for node in nodes if STOPPED in node.get("annotations", {})]:
            self.plane.start_nodes(*stopped)
            for name in stopped:
                self.wait_for("nodes", name, "Ready")


def _unique_name() -> str:
    return f"test-{uuid.uuid4().hex[:10]}"


def _decoded(kind: Kind, obj: Json | None) -> Any:
    return obj if isinstance(kind, str) else decoder(kind)(msgspec.json.encode(obj))
