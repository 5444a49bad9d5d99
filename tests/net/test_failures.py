"""An address that cannot be used ends in one line that says why."""

import socket

import aiohttp
import pytest

from shoal.errors import InputError, ShoalError
from shoal.net.certificates import Authority
from shoal.net.fetch import fetch, http_url
from shoal.net.listening import load_certificate, server_tls
from shoal.net.server import Server


async def get(url):
    return await fetch(http_url(url, "/metrics"), timeout=20, limit=1 << 20)


async def test_a_malformed_host_to_listen_on_is_named():
    with pytest.raises(ShoalError, match=r"cannot listen on a\.\.b:0: that is not a host's name"):
        await Server({}, "a..b", 0).__aenter__()


def test_a_host_that_cannot_be_decoded_is_not_a_url():
    with pytest.raises(InputError, match="not a URL"):
        http_url("xn--a.b:1", "/metrics")


async def test_a_fetch_says_why_a_certificate_is_not_trusted():
    pair, tls = Authority.create("unknown").issue_server(["127.0.0.1"]), server_tls()
    load_certificate(tls, pair.certificate, pair.key)
    async with Server({}, "127.0.0.1", 0, tls=tls) as server:
        with pytest.raises(ShoalError, match=rf"to 127\.0\.0\.1:{server.port}: .*local issuer") as caught:
            await get(f"https://user:hunter2@127.0.0.1:{server.port}")
    assert "hunter2" not in str(caught.value)


async def test_a_fetch_says_that_a_name_does_not_resolve(monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    monkeypatch.setattr("aiohttp.connector.DefaultResolver", aiohttp.ThreadedResolver)
    with pytest.raises(ShoalError, match="cannot connect to localhost:1: cannot resolve the name"):
        await get("localhost:1")


async def test_a_fetch_from_a_closed_port_names_it():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ShoalError, match=f"^cannot connect to {address}$"):
            await get(address)
