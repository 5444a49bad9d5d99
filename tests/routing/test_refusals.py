"""What routing says and does when the API server refuses it. The server here gives fixed answers."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from shoal.kube.client import Client
from shoal.kube.errors import Forbidden
from shoal.kube.kubeconfig import load_config
from shoal.net.server import Server
from shoal.routing.controller.uninstall import uninstall
from shoal.routing.inputs.live import LiveInputs
from shoal.routing.inputs.once import read_once
from shoal.routing.inputs.settings import InputSettings
from shoal.routing.xds.service import XdsServer
from shoal.routing.xds.settings import Settings
from tests.routing.inputs.objects import service
from tests.waiting import async_eventually


def listing(*items):
    return web.json_response({"metadata": {"resourceVersion": "1"}, "items": items})


def refusal(message, code=403):
    return web.json_response({"code": code, "message": message}, status=code)


@pytest.fixture
def answering(tmp_path):
    """A client of a server that asks `answer`, and lists nothing where that gives None."""

    @asynccontextmanager
    async def connect(answer):
        async def handle(request):
            return answer(request) or listing()

        async with Server({("*", "/{path:.*}"): handle}, "127.0.0.1", 0) as server:
            config = {
                "current-context": "it",
                "contexts": [{"name": "it", "context": {"cluster": "it"}}],
                "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}],
            }
            (tmp_path / "kubeconfig").write_text(json.dumps(config))
            async with Client(load_config(tmp_path / "kubeconfig")) as client:
                yield client

    return connect


async def test_nodes_that_may_be_listed_but_not_watched_are_a_problem(answering):
    def answer(request):
        return refusal("no watching") if "watch" in request.query else None

    async with answering(answer) as client, asyncio.TaskGroup() as group:
        inputs = LiveInputs(client, InputSettings(), proxied=False)
        running = group.create_task(inputs.run(lambda *_: None))
        await inputs.synced()
        await async_eventually(lambda: str(inputs.problem) == "cannot watch nodes: no watching")
        running.cancel()


async def test_xds_readiness_says_why_nodes_cannot_be_listed(answering, caplog):
    def answer(request):
        return refusal("no nodes") if request.path.endswith("/nodes") or "watch" in request.query else None

    caplog.set_level("INFO")
    settings, stop = Settings(("127.0.0.1", 0), ("127.0.0.1", 0)), asyncio.Event()
    async with answering(answer) as client, asyncio.TaskGroup() as group, aiohttp.ClientSession() as session:
        group.create_task(XdsServer(client, settings, InputSettings(), group).run(None, stop))
        await async_eventually(lambda: "/readyz on" in caplog.text)
        address = caplog.text.partition("/readyz on ")[2].split()[0]

        async with asyncio.timeout(10):
            said = ""
            while said != "cannot list nodes: no nodes\n":
                async with session.get(f"http://{address}/readyz") as reply:
                    assert reply.status == 503
                    said = await reply.text()
        stop.set()


async def test_a_guess_at_demand_says_why_nodes_were_not_listed(answering):
    def answer(request):
        return refusal("etcd is down", 500) if request.path.endswith("/nodes") else None

    async with answering(answer) as client:
        situation = await (await read_once(client, InputSettings())).situation(service("web", "shop"), [])
    assert "etcd is down" in situation.notes[0]


async def test_a_scaled_kind_that_cannot_be_looked_up_is_logged(answering, caplog):
    target = {"apiVersion": "example.com/v1", "kind": "Rollout", "name": "web"}
    hpa = {"metadata": {"name": "web", "namespace": "shop"}, "spec": {"scaleTargetRef": target}}

    def answer(request):
        if request.path in ("/api", "/apis"):
            return refusal("no discovery")
        return listing(hpa) if request.path.endswith("/horizontalpodautoscalers") else None

    async with answering(answer) as client:
        await read_once(client, InputSettings())
    assert "Rollout" in caplog.text and "no discovery" in caplog.text


async def test_uninstall_leaves_no_write_running_after_one_is_refused(answering):
    events = [{"metadata": {"name": f"e{n}", "namespace": "shop"}} for n in range(100)]

    def answer(request):
        if request.method == "DELETE":
            return refusal("no deleting")
        return listing(*events) if request.path.endswith("/events") else None

    async with answering(answer) as client:
        with pytest.raises(Forbidden, match="no deleting"):
            await uninstall(client, print)
        assert not [task for task in asyncio.all_tasks() if "controller/uninstall.py" in repr(task)]
