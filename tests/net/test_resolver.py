import asyncio
import socket
import threading

import pytest

from shoal.net import resolver

FOUND = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", 0))]


async def test_waiters_share_one_lookup_which_is_not_kept(monkeypatch):
    asked, answer = [], threading.Event()

    def look_up(host, *_, **__):
        asked.append(host)
        answer.wait(60)
        return FOUND

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    waiters = asyncio.gather(resolver.resolve("found.test"), resolver.resolve("found.test"))
    asyncio.get_running_loop().call_soon(answer.set)
    assert await waiters == [["127.0.0.1"]] * 2
    assert asked == [b"found.test"]
    assert "found.test" not in resolver._running


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [(socket, "getaddrinfo", socket.gaierror), (threading.Thread, "start", RuntimeError)],
)
async def test_a_failed_lookup_is_not_kept(monkeypatch, owner, name, error):
    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patched, pytest.raises(OSError):
        patched.setattr(owner, name, fail)
        await resolver.resolve("missing.test")
    assert "missing.test" not in resolver._running
