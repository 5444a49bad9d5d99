"""Admission handlers, called by the real API server."""

import base64
import http.client
import json
import re
import ssl
import subprocess
import sys

import pytest

from shoal.errors import ShoalError
from shoal.kube.errors import Forbidden, ServerError
from tests.waiting import eventually

NO_BAD = """
@operator.validate(THINGS)
async def no_bad(thing, request):
    note("judged", thing["metadata"]["name"], user=request.user)
    if thing["spec"].get("bad"):
        raise shoal.Deny("it is bad")
"""
KINDS = ("validatingwebhookconfigurations", "mutatingwebhookconfigurations")


def name_of(world):
    return f"{world.operator}.{world.namespace}.shoal.dev"


def unregister(world):
    world.plane.kubectl("delete", ",".join(KINDS), name_of(world), "--ignore-not-found")


def serve(world, source, *flags, name="a", url="self"):
    if source:
        world.write(source)
        world.callback(unregister, world)
    replica = world.start(name, "--webhook-url", url, "--watch-namespace", world.namespace, *flags)
    eventually(replica.ready, 60)
    return replica


def dry_run(world, obj):
    url = world.api.resource_of(obj).path(world.namespace) + "?dryRun=All"
    return json.loads(world.api.call("create", "it", url, json.dumps(obj).encode()))


def refusal(write):
    try:
        write()
    except (Forbidden, ServerError) as error:
        return str(error)
    return ""


def in_force(world):
    eventually(lambda: "it is bad" in refusal(lambda: dry_run(world, world.thing("probe", bad=True))))


def port_of(replica):
    return int(re.findall(r"admission handlers on 127\.0\.0\.1:(\d+)", replica.log)[-1])


def bundle(world):
    return world.api.get(KINDS[0], name_of(world))["webhooks"][0]["clientConfig"].get("caBundle")


def secret(world):
    return world.api.get("secrets", f"shoal.{world.operator}.webhook")


def ask(world, replica, body=None):
    """As an API server would, on a new connection. Returns the status, the answer and the certificate."""
    tls = ssl.create_default_context(cadata=base64.b64decode(bundle(world)).decode())
    review = {"request": {"uid": "u", "operation": "CREATE", "object": world.thing("direct", bad=True)}}
    connection = http.client.HTTPSConnection("127.0.0.1", port_of(replica), context=tls, timeout=20)
    try:
        connection.request("POST", "/validate/no-bad", body or json.dumps(review))
        serial = connection.sock.getpeercert()["serialNumber"]
        response = connection.getresponse()
        return response.status, response.read().decode(), serial
    finally:
        connection.close()


def test_validator_sees_the_request_and_can_deny_warn_and_read(world):
    source = """
@operator.validate(THINGS, operations=["CREATE", "UPDATE", "DELETE"], uses=["namespaces"])
def judge(thing, request):
    note("judge", thing["metadata"]["name"], operation=request.operation, old=request.old,
         dry=request.dry_run, groups=request.groups,
         read=request.client.get("namespaces", thing["metadata"]["namespace"])["kind"])
    request.warn("mind\\nthe gap")
    if request.operation == "DELETE" and thing["spec"].get("keep"):
        raise shoal.Deny("it is kept")
"""
    replica = serve(world, NO_BAD + source)
    in_force(world)
    status, metrics = replica.get("/metrics")
    assert status == 200 and "shoal_buckets_owned" not in metrics
    dry_run(world, world.thing("a"))
    world.create("a", keep=True)
    with pytest.raises(Forbidden, match="denied the request: it is kept"):
        world.api.delete(world.things, "a")
    world.change("a", size="x" * 1_200_000)
    seen = world.notes("judge", "a")
    assert [(n["operation"], n["dry"], n["old"] and n["old"]["spec"]) for n in seen] == [
        ("CREATE", True, None),
        ("CREATE", False, None),
        ("DELETE", False, {"keep": True}),
        ("UPDATE", False, {"keep": True}),
    ]
    assert "system:masters" in seen[0]["groups"] and seen[0]["read"] == "Namespace"
    with pytest.raises(ShoalError, match="warning"):
        flags = ("-n", world.namespace, "--warnings-as-errors")
        world.plane.kubectl("create", "-f", "-", *flags, input=json.dumps(world.thing("b")))
    assert not world.requests("leases"), "with only handlers there is nothing to be a member of"


def test_mutation_keeps_unknown_fields_and_adds_no_defaults(world):
    source = """
class Port(shoal.Struct):
    number: int
    protocol: str = "TCP"

class Spec(shoal.Struct):
    ports: list[Port] = []
    replica_count: int = 1
    colour: str = "red"

@shoal.resource(GROUP + "/v1")
class Thing(shoal.Object):
    spec: Spec

@operator.mutate(Thing)
async def typed(thing, request):
    thing.spec.replica_count = 3
    thing.spec.ports.sort(key=lambda port: port.number)
    thing.metadata.labels["a/b"] = "c"

@operator.mutate(THINGS)
def plain(thing, request):
    thing["spec"].pop("drop", None)
    return thing | {"extra": True}
"""
    serve(world, source)
    sent = world.thing("a", ports=[{"number": 2, "x": "two"}, {"number": 1}], unknown={"y": 1}, drop=1)
    eventually(lambda: "extra" in dry_run(world, sent))
    stored = world.api.create(sent)
    assert stored["metadata"]["labels"] == {"a/b": "c"}
    assert stored["spec"] == {
        "ports": [{"number": 1}, {"number": 2, "x": "two"}],
        "unknown": {"y": 1},
        "replicaCount": 3,
    }
    with pytest.raises(Forbidden, match=r"does not fit Thing.*ports"):
        world.create("b", ports="none")


def test_failing_handler_follows_its_policy_and_keeps_the_cause_in_the_log(world):
    source = """
@operator.validate(THINGS, labels={"try": "strict"}, timeout=1)
async def strict(thing, request):
    match thing["metadata"]["name"]:
        case "false": return False
        case "slow": await until("never")
        case "write": await request.client.create(config_map("side-effect"))
    raise KeyError("private")

@operator.validate(THINGS, labels="try=lenient", on_failure="allow")
def lenient(thing, request):
    raise KeyError("lenient")
"""
    replica = serve(world, NO_BAD + source)
    in_force(world)
    causes = {"raise": "private", "false": "returned bool", "slow": "more than 1 s", "write": "may only read"}
    for name, cause in causes.items():
        with pytest.raises(ServerError, match="failed calling webhook") as failure:
            world.create(name, metadata={"labels": {"try": "strict"}})
        assert "private" not in str(failure.value)
        eventually(lambda cause=cause: cause in replica.log)
    world.create("through", metadata={"labels": {"try": "lenient"}})
    assert "KeyError: 'lenient'" in replica.log
    assert ask(world, replica, b"{")[0] == 400


@pytest.mark.parametrize("status", [True, False])
def test_object_older_than_a_rule_is_still_stamped_reported_on_and_deleted(bare_world, status):
    world = bare_world.install(status=status)
    world.create("old", bad=True, metadata={"finalizers": ["example.com/other"]})
    serve(world, NO_BAD, name="first")
    in_force(world)
    source = """
@operator.reconcile(THINGS)
async def thing(thing, ctx):
    await ctx.set_status({"seen": True})

@operator.finalize(THINGS)
async def last(thing, ctx): ...
"""
    serve(world, NO_BAD + source, name="first")
    eventually(lambda: world.status("old") == {"seen": True})
    assert world.label in world.get("old")["metadata"]["labels"]
    for patch in ({"metadata": {"finalizers": []}}, {"metadata": {"labels": {"x": "y"}}}):
        with pytest.raises(Forbidden, match="it is bad"):
            world.api.patch(world.things, "old", patch)
    world.api.delete(world.things, "old")
    eventually(lambda: world.get("old")["metadata"]["finalizers"] == ["example.com/other"])
    world.api.patch(world.things, "old", {"metadata": {"finalizers": []}})
    assert world.api.list(world.things) == []


def test_operator_starts_although_its_own_webhook_is_down(world):
    source = "".join(
        f"@operator.validate({kind!r})\ndef no_{kind}(obj, request): raise shoal.Deny('no')\n"
        for kind in ("pods", "leases", "secrets")
    )
    first = serve(world, source + "@operator.reconcile(THINGS)\nasync def thing(thing, ctx): ...")

    def pod(**labels):
        spec = {"containers": [{"name": "c", "image": "none"}]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": labels}, "spec": spec}

    eventually(lambda: refusal(lambda: dry_run(world, pod())))
    assert refusal(lambda: dry_run(world, pod(**{"shoal.dev/operator": "another"})))
    assert first.process.stop(30) == 0
    world.api.delete("secrets", secret(world)["metadata"]["name"])
    assert "failed calling webhook" in refusal(lambda: dry_run(world, pod()))
    dry_run(world, pod(**{"shoal.dev/operator": world.operator}))
    serve(world, None, name="b")
    eventually(lambda: "denied the request" in refusal(lambda: dry_run(world, pod())))


def test_certificates_rotate_with_no_failed_admission(world):
    world.write(NO_BAD)
    world.callback(unregister, world)
    flags = ("--webhook-url", "self", "--webhook-cert-lifetime", "16s", "--log-level", "debug")
    replicas = [world.start(name, *flags) for name in "ab"]
    eventually(lambda: all(replica.ready() for replica in replicas), 60)
    in_force(world)
    served = {replica: set() for replica in replicas}
    keys = set()

    def rotated_thrice():
        # Not an assertion, which would be tried again.
        dry_run(world, world.thing("good"))
        keys.add(secret(world)["data"]["tls.key"])
        for replica, serials in served.items():
            _, answer, serial = ask(world, replica)
            serials.add((serial, json.loads(answer)["response"]["status"]["message"]))
        return all(len(serials) > 3 for serials in served.values())

    eventually(rotated_thrice, 90)
    assert len(set.union(*served.values())) <= 5, "the replicas made certificates of their own"
    assert base64.b64decode(bundle(world)).count(b"BEGIN") <= 3
    for replica in replicas:
        assert "PRIVATE KEY" not in replica.log and "WARNING" not in replica.log
        assert not any(key[60:100] in replica.log for key in keys)


def test_trust_is_mended_and_nothing_is_written_at_rest(world):
    first = serve(world, NO_BAD)
    in_force(world)
    trusted = bundle(world)
    drop = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    world.api.patch(KINDS[0], name_of(world), drop, type="json")
    eventually(lambda: bundle(world) == trusted)
    world.api.patch("secrets", secret(world)["metadata"]["name"], {"stringData": {"tls.key": "damaged"}})
    eventually(lambda: bundle(world) != trusted and first.log.count("serving a webhook certificate") == 2)
    in_force(world)

    def writes():
        return len(world.writes("secrets") + world.writes(KINDS[0]))

    before = writes()
    second = serve(world, None, name="b", url=f"https://127.0.0.1:{port_of(first)}")
    assert "it is bad" in ask(world, second)[1]
    assert writes() == before


def test_replica_is_not_ready_while_nothing_would_call_its_handlers(world):
    world.write(NO_BAD)
    replica = world.start("a", "--webhook-listen", "127.0.0.1:0")
    eventually(lambda: "nothing calls the admission handlers" in replica.get("/readyz")[1])
    assert not replica.ready()


def test_handlers_answer_while_a_controller_cannot_start(world):
    world.write(NO_BAD + "@operator.reconcile('absent.' + GROUP)\nasync def absent(obj, ctx): ...")
    world.callback(unregister, world)
    replica = world.start("a", "--webhook-url", "self")
    eventually(lambda: replica.get("/readyz/webhook")[0] == 200, 60)
    in_force(world)
    eventually(lambda: "does not have" in replica.get("/readyz")[1])
    assert replica.process.stop(30) == 0


def test_replica_that_registers_removes_the_last_hook_of_a_sort(world):
    first = serve(world, NO_BAD + "@operator.mutate(THINGS)\ndef tidy(thing, request): ...")
    assert first.process.stop(30) == 0
    serve(world, NO_BAD)
    assert not world.api.get(KINDS[1], name_of(world)).get("webhooks")


def test_replica_that_cannot_publish_serves_the_stored_certificate(world):
    first = serve(world, NO_BAD)
    assert first.process.stop(30) == 0
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": world.operator}}
    world.api.create(rbac | {"kind": "ClusterRole", "rules": [rule]})
    role = {"kind": "ClusterRole", "name": world.operator}
    subjects = [{"kind": "User", "name": f"{world.operator}:reader"}]
    world.api.create(rbac | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects})
    second = world.start("b", "--webhook-url", "self", kubeconfig=world.kubeconfig("reader", groups=()))
    eventually(lambda: "cannot patch" in second.log, 60)
    assert "it is bad" in ask(world, second)[1]


def test_scaling_is_judged_except_that_of_the_operator_itself(world):
    serve(
        world, "@operator.validate('deployments/scale')\ndef fixed(scale, request): raise shoal.Deny('fixed')"
    )
    pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pod}
    for name in ("web", world.operator):
        world.api.create(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
        )

    def scale(name):
        world.api.patch("deployments", name, {"spec": {"replicas": 2}}, subresource="scale")

    eventually(lambda: "denied the request: fixed" in refusal(lambda: scale("web")))
    scale(world.operator)


def test_operator_without_handlers_imports_nothing_of_admission():
    code = """
import sys, shoal.runtime.worker, shoal.cli.main
shoal.cli.main.application()
shoal.runtime.worker.load_operator("examples/sites.py")
print([m for m in sys.modules if m.startswith(("cryptography", "aiohttp.web", "shoal.runtime.admission"))])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
