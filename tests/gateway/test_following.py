"""A gateway that follows a map. Most tests copy objects themselves, and switch as `shoal namespace move` does."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import yaml

from shoal.errors import InputError
from shoal.gateway.bodies import Basis, Owner, basis_of
from shoal.gateway.following import document as documents
from shoal.gateway.following.document import Document, parse_document
from shoal.gateway.following.switching import Gateways, Location, NoGateway, locate
from shoal.gateway.routes.namespace_map import Move, NamespaceMap, parse_rule
from tests.gateway.busy_move import BusyNamespace
from tests.gateway.rig import PROTOBUF, Rig, add, configmaps, field, key, unique, version
from tests.waiting import eventually

MAP = "/api/v1/namespaces/default/configmaps/shoal-gateway-map"
OBJECT = Location("", "home", "default", "shoal-gateway-map")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("following"), ("home", "east"), follow=True, audit=True) as rig:
        yield rig
        assert "Traceback" not in rig.gateway.log, rig.gateway.log


def ask(rig, verb, *arguments, location=OBJECT, kubeconfig=None):
    async def call():
        async with Gateways(str(kubeconfig or rig.clusters), [location]) as gateways:
            return await getattr(gateways, verb)(*arguments)

    return asyncio.run(call())


def copies(rig, label, names="abc"):
    """A namespace with the same ConfigMaps on both clusters. Each says where it is."""
    namespace = unique("shop")
    for cluster, direct in rig.direct.items():
        metadata = {"name": namespace, "labels": {"shoal.dev/move": "test"}}
        direct.ok("POST", "/api/v1/namespaces", {"metadata": metadata})
        for name in names:
            add(direct, namespace, name, label, on=cluster)
    return namespace


def places(gateway, path):
    return [(item["metadata"]["name"], item["data"]["on"]) for item in gateway.get(path)["items"]]


def level(rig, namespace):
    """Writes until the two clusters' versions are equal, and returns that version."""
    while True:
        now = {name: int(version(direct.get(configmaps(namespace)))) for name, direct in rig.direct.items()}
        if now["home"] == now["east"]:
            return now["home"]
        rig.direct[min(now, key=now.get)].ok(
            "POST", configmaps("default"), {"metadata": {"name": unique("n")}}
        )


def is_gone(gateway, path):
    answer = gateway.call("GET", path + "&timeoutSeconds=20")
    return answer.status == 410 or answer.json.get("object", {}).get("code") == 410


def test_every_replica_follows_and_nothing_from_the_old_cluster_is_taken_for_the_new_ones(rig, label):
    namespace, other = copies(rig, label), copies(rig, unique("other"))
    inside, everywhere = f"{configmaps(namespace)}?", f"/api/v1/configmaps?labelSelector=test%3D{label}"
    itself = f"/api/v1/namespaces?fieldSelector=metadata.name%3D{namespace}"
    level(rig, namespace)  # So that the new cluster would accept the old one's versions.
    with rig.another_gateway() as second, ExitStack() as stack:
        assert asyncio.run(locate(str(rig.clusters), ["east", "home"])) == [OBJECT]
        assert ask(rig, "obstacles", namespace, "home", "east") == []
        paths = (inside, everywhere, itself)
        old = {path: version(rig.gateway.get(path)) for path in paths}
        tokens = {path: rig.gateway.get(f"{path}&limit=1")["metadata"]["continue"] for path in paths[:2]}
        watches = [
            stack.enter_context(gateway.watch(f"{path}&watch=1&resourceVersion={old[path]}"))
            for gateway in (rig.gateway, second)
            for path in paths
        ]
        since = version(second.get(configmaps(other)))
        unmoved = stack.enter_context(second.watch(f"{configmaps(other)}?watch=1&resourceVersion={since}"))

        assert ask(rig, "switch", namespace, "home", "east") == []
        for gateway in (rig.gateway, second):
            assert gateway.get(f"{configmaps(namespace)}/a")["data"] == {"on": "east"}
        for events in watches:
            assert [event["object"]["code"] for event in events] in ([], [410])
        add(second, other, "later", "none")
        assert key(next(unmoved)["object"]) == (other, "later")

        late = stack.enter_context(rig.another_gateway())
        for gateway in (rig.gateway, late):
            for path in paths:
                assert is_gone(gateway, f"{path}&watch=1&resourceVersion={old[path]}")
                assert is_gone(gateway, f"{path}&resourceVersion={old[path]}&resourceVersionMatch=Exact")
            for path in paths[:2]:
                assert is_gone(gateway, f"{path}&limit=1&continue={tokens[path]}")
                for stale in (old[path], "0", "999999999"):
                    assert places(gateway, f"{path}&resourceVersion={stale}") == [(n, "east") for n in "abc"]
                assert not gateway.call("GET", path).warnings
            assert gateway.get(f"{configmaps(namespace)}/a?resourceVersion=999999999")

        # What the new cluster gives works on any replica, also in pages, and for kubectl.
        page = second.get(f"{inside}&limit=2")
        assert places(late, f"{inside}&continue={page['metadata']['continue']}") == [("c", "east")]
        add(rig.gateway, namespace, "d", label, on="east")
        with late.watch(f"{inside}&watch=1&resourceVersion={version(page)}") as events:
            assert key(next(events)["object"]) == (namespace, "d")
            assert rig.kubectl("get", "configmaps", "-n", namespace, "--no-headers").count("\n") == 4
            assert ask(rig, "still_serving", namespace, "home") == []
            assert len(ask(rig, "still_serving", namespace, "east")) == 3

            stored = rig.direct["home"].get(MAP)
            ask(rig, "switch", namespace, "home", "east")
            assert rig.direct["home"].get(MAP) == stored
            ask(rig, "switch", namespace, "east", "home")
            assert next(events)["object"]["code"] == 410
        assert places(late, everywhere) == [(name, "home") for name in "abc"]
        assert is_gone(late, f"{inside}&watch=1&resourceVersion={version(page)}")
        assert is_gone(late, f"{everywhere}&watch=1&resourceVersion={old[everywhere]}")
        assert "Traceback" not in second.log + late.log


def test_a_write_that_builds_on_the_old_copy_is_refused(rig, gateway, label):
    namespace = copies(rig, label, ["owner", "same"])
    home, east, path = rig.direct["home"], rig.direct["east"], f"{configmaps(namespace)}/same"
    old_owner = home.get(f"{configmaps(namespace)}/owner")

    def same_version():
        level(rig, namespace)
        one, other = (version(each.ok("PATCH", path, {"data": {"n": unique("n")}})) for each in (home, east))
        return one == other and one

    outdated = eventually(same_version)
    home.ok("PATCH", path, {"data": {"n": "must not be lost"}})
    ask(rig, "switch", namespace, "home", "east")

    answer = gateway.call("PATCH", path, {"metadata": {"resourceVersion": outdated}, "data": {"n": "stale"}})
    assert answer.status == 409 and "has moved to cluster east" in answer.json["message"]
    assert gateway.call("DELETE", path, {"preconditions": {"resourceVersion": outdated}}).status == 409
    assert gateway.call("PUT", path, home.get(path)).status == 409
    # Whoever reads again gets the same number, and must not be refused for ever.
    reread = {"metadata": {"resourceVersion": version(gateway.get(path))}, "data": {"n": "reread"}}
    assert reread["metadata"]["resourceVersion"] == outdated
    eventually(lambda: gateway.ok("PATCH", path, reread), interval=0.5)
    gateway.ok("PUT", path, gateway.get(path) | {"data": {"n": "fresh"}})

    def child(owner):
        reference = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": "owner",
            "uid": owner["metadata"]["uid"],
        }
        return gateway.call("PATCH", path, {"metadata": {"ownerReferences": [reference]}})

    assert child(old_owner).status == 409
    assert child(gateway.get(f"{configmaps(namespace)}/owner")).status == 200

    gateway.ok("DELETE", f"/api/v1/namespaces/{namespace}")
    phases = [each.get(f"/api/v1/namespaces/{namespace}")["status"]["phase"] for each in (home, east)]
    assert phases == ["Active", "Terminating"]


def test_a_deleted_map_comes_back_and_a_silent_replica_is_named(rig, gateway, label, monkeypatch):
    namespace, home = copies(rig, label), rig.direct["home"]
    inside = f"{configmaps(namespace)}?"
    with rig.another_gateway() as frozen:
        frozen.process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(documents.Replica, "is_silent", lambda it, now: it.pid == frozen.process.pid)
            (obstacle,) = ask(rig, "obstacles", namespace, "home", "east")
            (warning,) = ask(rig, "switch", namespace, "home", "east")
            (remaining,) = ask(rig, "still_serving", namespace, "home")
        assert all("delete lease shoal-gateway-map." in text for text in (obstacle, warning, remaining))
        frozen.process.send_signal(signal.SIGCONT)
        assert ask(rig, "switch", namespace, "home", "east") == []
        assert places(frozen, inside)[0] == ("a", "east")
        assert frozen.process.stop() == 0
    assert len(ask(rig, "still_serving", namespace, "east")) == 1

    stored = home.get(MAP)["data"]
    home.ok("DELETE", MAP)
    assert eventually(lambda: home.get(MAP))["data"] == stored
    assert places(gateway, inside)[0] == ("a", "east")
    assert "own map" in ask(rig, "obstacles", "default", "home", "east")[0]
    with pytest.raises(NoGateway, match="--no-gateway"):
        asyncio.run(locate(str(rig.clusters), [], context="east"))


def test_a_file_is_followed_and_a_bad_one_changes_nothing(rig, label, tmp_path):
    namespace, file = copies(rig, label), tmp_path / "map.yaml"
    inside, everywhere = f"{configmaps(namespace)}?", f"/api/v1/configmaps?labelSelector=test%3D{label}"
    file.write_text("routes: []\n")
    # The user's names for the clusters are not the gateway's.
    config = yaml.safe_load(rig.clusters.read_text())
    config["contexts"] = [each | {"name": f"my-{each['name']}"} for each in config["contexts"]]
    config["contexts"].append({"name": "west", "context": {"cluster": "none"}})
    (tmp_path / "mine").write_text(yaml.safe_dump(config))
    where = {"location": Location(str(file)), "kubeconfig": tmp_path / "mine"}
    assert "no gateway replica follows" in ask(rig, "obstacles", namespace, "my-home", "my-east", **where)[0]

    # With one cluster it merges nothing, so even versions of all namespaces are plain.
    with rig.another_gateway([], flags=[f"--map={file}"]) as gateway:
        assert "does not know cluster west" in ask(rig, "obstacles", namespace, "my-home", "west", **where)[0]
        plain = level(rig, namespace)
        with gateway.watch(f"{everywhere}&watch=1&resourceVersion={plain}") as events:
            ask(rig, "switch", namespace, "my-home", "my-east", **where)
            assert list(events) == []
        assert is_gone(gateway, f"{everywhere}&watch=1&resourceVersion={plain}")
        merged, good = version(gateway.get(everywhere)), file.read_text()

        for text, cause in [
            ("", "not a map"),
            ("routes: []", "would undo a move"),
            (good.replace("to: east", "to: west"), "no context is named 'west'"),
            (None, "does not exist"),
        ]:
            file.unlink() if text is None else file.write_text(text)
            eventually(lambda cause=cause: cause in gateway.log)
            assert places(gateway, everywhere) == [(name, "east") for name in "abc"]

        # Long after the move, requests pass untouched again, but a version from the future is still refused.
        long_ago = Move("east", "home", datetime.now(UTC) - timedelta(days=1))
        file.write_text(Document().moved(namespace, long_ago).text())
        with rig.another_gateway([], flags=[f"--map={file}"]) as later:
            assert version(later.get(inside)) == version(rig.direct["east"].get(inside))
            assert is_gone(later, f"{inside}&watch=1&resourceVersion=999999999")

        ask(rig, "switch", namespace, "my-east", "my-home", **where)
        for stale in (merged, plain):
            assert is_gone(gateway, f"{everywhere}&watch=1&resourceVersion={stale}")

        edited = copies(rig, unique("edited"))
        with gateway.watch(f"{configmaps(edited)}?watch=1&resourceVersion={level(rig, edited)}") as events:
            file.write_text(file.read_text().replace("routes: []", f"routes: [{edited}=east]"))
            assert list(events) == []
        assert places(gateway, configmaps(edited))[0] == ("a", "east")
        assert "Traceback" not in gateway.log

    # The records of replicas that were killed do not stand in the way, but show that the map is missed.
    assert ask(rig, "still_serving", namespace, "my-home", **where) == []
    tls = [f"--tls-{part}={gateway.directory}/tls.{end}" for part, end in (("cert", "crt"), ("key", "key"))]
    command = [sys.executable, "-m", "shoal", "gateway", "--home=home", f"--kubeconfig={rig.clusters}", *tls]
    for text, cause in [("routes: []", "would undo a move"), (None, "had moves")]:
        file.unlink() if text is None else file.write_text(text)
        arguments = [*command, f"--map={file}", "--listen=0"]
        ended = subprocess.run(arguments, capture_output=True, text=True, check=False, timeout=60)
        assert ended.returncode == 2 and cause in ended.stderr


@pytest.mark.timeout(600)
def test_a_namespace_moves_under_a_writer_and_a_sharded_operator_and_nothing_is_lost(rig, tmp_path):
    """`benchmarks.move` runs this with 10,000 objects and the controller managers."""
    with BusyNamespace(rig, tmp_path, 60) as namespace:
        namespace.start(lease="9s")
        assert namespace.move().report["phase"] == "moved"
        assert namespace.writes.refused
        namespace.check()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "not a map"),
        ("- a=east", "not a map"),
        ("route: [a=east]", "unknown field `route`"),
        ("routes: [east]", "is not NAMESPACE=CONTEXT"),
        ("format: 2", "only format 1"),
        ("format: '1'", "Expected `int`, got `str`.*format"),
        ("moves: {shop: east}", "Expected `object`"),
        ("moves: {Shop: {to: a, from: b, at: '2027-01-01T00:00:00Z'}}", "'Shop' is not valid"),
    ],
)
def test_a_bad_map_is_named(text, cause):
    with pytest.raises(InputError, match=f"map.yaml: .*{cause}"):
        parse_document(text.encode(), "map.yaml")


def test_a_move_comes_before_every_route_and_an_empty_map_changes_no_version():
    flags = ["shop*=west"]
    assert (
        Document().over("home", flags).fingerprint == NamespaceMap("home", [parse_rule(*flags)]).fingerprint
    )
    document = Document(routes=("shop-a*=north",)).moved("shop-a", Move("123", "north", datetime.now(UTC)))
    assert parse_document(document.text().encode(), "") == document
    namespaces = document.over("home", flags)
    assert [namespaces.context_of(n) for n in ("shop-a", "shop-ab", "shop", "a")] == [
        "123",
        "north",
        "west",
        "home",
    ]


def test_what_a_write_builds_on_is_read_in_every_encoding():
    reference = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"}
    obj = {"metadata": {"resourceVersion": "7", "ownerReferences": [reference]}}
    steps = [
        {"op": "test", "path": "/metadata/resourceVersion", "value": "7"},
        {"op": "add", "path": "/metadata/ownerReferences/-", "value": reference},
    ]
    owner = field(1, b"Pod") + field(3, b"p") + field(4, b"u") + field(5, b"v1")
    for content_type, body in [
        ("application/json", msgspec.json.encode(obj)),
        ("application/apply-patch+yaml", yaml.safe_dump(obj).encode()),
        ("application/json-patch+json", json.dumps(steps).encode()),
        (PROTOBUF, b"k8s\0" + field(2, field(1, field(6, b"7") + field(13, owner)))),
    ]:
        assert basis_of("PATCH", content_type, body) == Basis("", "7", [Owner("v1", "Pod", "p", "u")])
    for body in (b"{", b"3", b'{"metadata": 3}', b'{"metadata": {"ownerReferences": 3}}', b"[3]"):
        assert basis_of("PATCH", "application/json", body) == Basis()
