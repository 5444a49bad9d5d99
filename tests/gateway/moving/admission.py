"""Someone else's admission on a team's home cluster."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ssl import PROTOCOL_TLS_SERVER, SSLContext

from shoal.net.certificates import Authority
from tests.waiting import eventually

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@contextmanager
def webhook(team, directory, kind, rule, respond, timeout=4):
    """A "validating" or "mutating" webhook for the team's namespace. `respond()` gives its response's fields."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(review | {"response": {"uid": review["request"]["uid"]} | respond()}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    authority, tls = Authority.create("webhook"), SSLContext(PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue_server(["127.0.0.1"]).write(directory, "tls"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bundle = base64.b64encode(authority.certificate).decode()
        hook = {
            "name": "hook.move.test",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": bundle},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["v1"]} | rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": timeout,
        }
        path = f"{ADMISSION}/{kind}webhookconfigurations"
        team.home.endpoint.ok("POST", path, {"metadata": {"name": team.name}, "webhooks": [hook]})
        try:
            yield
        finally:
            team.home.endpoint.ok("DELETE", f"{path}/{team.name}")
            server.shutdown()


@contextmanager
def unchangeable_namespace(team, directory):
    """Refuses each change to the Namespace, as a policy does that requires a label which it lacks."""
    refusal = {"allowed": False, "status": {"code": 403, "message": "needs a cost centre"}}
    rule = {"resources": ["namespaces"], "operations": ["UPDATE"], "scope": "Cluster"}
    path = f"/api/v1/namespaces/{team.name}?dryRun=All"
    with webhook(team, directory, "validating", rule, lambda: refusal):
        eventually(lambda: b"cost centre" in team.home.endpoint.call("PATCH", path, {}).body)
        yield
