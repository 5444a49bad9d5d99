"""Real control planes with distinct CAs and one token file, and a real gateway process in front of them."""

import http.client
import json
import os
import re
import socket
import ssl
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from shoal.net.certificates import Authority
from shoal.process.tether import spawn
from shoal.sandbox.binaries import binary, tool
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.kubeconfigs import merge_kubeconfigs, write_kubeconfig
from shoal.sandbox.waiting import eventually

ADMIN, ALICE = "admin-token", "alice-token"
EVERYWHERE = ["home", "east", "west"]
RBAC = "/apis/rbac.authorization.k8s.io/v1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"}
PROTOBUF = "application/vnd.kubernetes.protobuf"
_IMPATIENT = (
    "import runpy, shoal.proxy.front as front; front.STALL_SECONDS = {}; "
    "runpy.run_module('shoal', run_name='__main__')"
)


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def warnings(self):
        return " ".join(self.headers.get_all("Warning", ()))

    @property
    def json(self):
        return json.loads(self.body)


class Endpoint:
    """An API server or a gateway, as a plain HTTP client sees it."""

    def __init__(self, port, authority):
        self.port = port
        self.patience = 30
        self.tls = ssl.create_default_context(cadata=authority.decode())

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=self.patience)

    def socket(self):
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        return self.tls.wrap_socket(plain, server_hostname="127.0.0.1")

    def ask(self, connection, method, path, body=None, token=ADMIN, headers=None):
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        if body is not None:
            sent["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, body, sent | (headers or {}))
        return connection.getresponse()

    def call(self, *args, **kwargs):
        with closing(self.connect()) as connection:
            response = self.ask(connection, *args, **kwargs)
            return Answer(response.status, response.headers, response.read())

    def ok(self, *args, **kwargs):
        answer = self.call(*args, **kwargs)
        assert answer.status < 300, answer.body
        return answer.json

    def get(self, path, **kwargs):
        return self.ok("GET", path, **kwargs)

    @contextmanager
    def watch(self, path, **kwargs):
        with closing(self.connect()) as connection:
            response = self.ask(connection, "GET", path, **kwargs)
            assert response.status == 200, response.read()
            yield map(json.loads, response)


class Gateway(Endpoint):
    def __init__(self, directory, kubeconfig, routes, stall_seconds=None, flags=()):
        directory.mkdir()
        self.directory = directory
        self.authority = Authority.create("gateway")
        certificate, key = self.authority.issue_server(["127.0.0.1"]).write(directory, "tls")
        program = ["-c", _IMPATIENT.format(stall_seconds)] if stall_seconds else ["-m", "shoal"]
        command = [sys.executable, *program, "gateway", f"--kubeconfig={kubeconfig}", "--home=home"]
        command += [f"--tls-cert={certificate}", f"--tls-key={key}", "--listen=0", "--metrics-listen=0"]
        with (directory / "log").open("wb") as log:
            arguments = command + [f"--route={route}" for route in routes] + list(flags)
            self.process = spawn(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        serving = re.compile(r"serving home.* on 127\.0\.0\.1:(\d+)")
        eventually(lambda: serving.search(self.log) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        super().__init__(int(serving.search(self.log)[1]), self.authority.certificate)
        self.kubeconfig = directory / "kubeconfig"
        url = f"https://127.0.0.1:{self.port}"
        write_kubeconfig(self.kubeconfig, url, self.authority.certificate, ADMIN, "default")

    def kubectl(self, *args, input=None):
        """The finished process, whose warnings and errors are in `stderr`."""
        access = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'cache'}"]
        command = [binary("kubectl"), *access, *args]
        return subprocess.run(command, input=input, capture_output=True, text=True, check=False, timeout=60)

    def helm(self, *args):
        homes = {f"HELM_{kind}_HOME": str(self.directory / kind) for kind in ("CACHE", "CONFIG", "DATA")}
        access = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": tempfile.mkdtemp(dir=self.directory)}
        env = os.environ | homes | access
        result = subprocess.run([tool("helm"), *args], env=env, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    @property
    def sockets(self):
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    @property
    def log(self):
        return (self.directory / "log").read_text()


class Rig:
    """Namespaces that start with a cluster's name are on it. The gateway's kubeconfig has administrators in it."""

    def __init__(self, directory, names=("home", "east", "west"), follow=False, **options):
        """With `follow`, the gateways follow a map on the home cluster."""
        self.directory = directory
        self.flags = ["--map-object=default/shoal-gateway-map"] if follow else []
        self.routes = [f"{name}-*={name}" for name in names[1:]]
        tokens = directory / "tokens.csv"
        tokens.write_text(f"{ADMIN},admin,1,system:masters\n{ALICE},alice,2\n")
        flags = [f"--token-auth-file={tokens}"]
        self.planes = {name: ControlPlane(apiserver_flags=flags, **options) for name in names}

    def __enter__(self):
        with ExitStack() as stack:
            for plane in self.planes.values():
                stack.enter_context(plane)
            self.direct = {name: Endpoint(p.port, p.ca.certificate) for name, p in self.planes.items()}
            self.clusters = self.directory / "clusters"
            merge_kubeconfigs(self.clusters, {name: plane.kubeconfig for name, plane in self.planes.items()})
            self.gateway = stack.enter_context(self.another_gateway())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextmanager
    def another_gateway(self, routes=None, **options):
        routes, options = self.routes if routes is None else routes, {"flags": self.flags} | options
        gateway = Gateway(self.directory / unique("gateway"), self.clusters, routes, **options)
        try:
            yield gateway
        finally:
            gateway.process.kill()

    def kubectl(self, *args, input=None):
        return self.planes["home"].kubectl(*args, input=input, kubeconfig=self.gateway.kubeconfig)

    def namespaces(self):
        """A new one on each cluster, by the cluster's name."""
        names = {cluster: unique(cluster) for cluster in self.planes}
        for name in names.values():
            self.gateway.ok("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        return names

    def holders(self, path):
        """The clusters that have the object."""
        return [name for name, direct in self.direct.items() if direct.call("GET", path).status == 200]


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def configmaps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


def add(endpoint, namespace, name, label, **data):
    metadata = {"name": name, "labels": {"test": label}}
    return endpoint.ok("POST", configmaps(namespace), {"metadata": metadata, "data": data})


def version(obj):
    return obj["metadata"]["resourceVersion"]


def field(number, content):
    """A short string or message, in protobuf."""
    return bytes([number << 3 | 2, len(content)]) + content


def key(obj):
    return obj["metadata"]["namespace"], obj["metadata"]["name"]
