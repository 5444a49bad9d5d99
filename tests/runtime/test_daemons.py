"""Daemons and timers: one for each object in the whole cluster, moving with its bucket."""

import time
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shoal
from shoal.errors import InputError
from shoal.runtime.cascades import FREE_LINKS
from shoal.runtime.controller.timers import until_turn
from tests.properties import examples
from tests.waiting import eventually

ASYNC = """
@operator.daemon(THINGS)
async def thing(thing, ctx):
    with span(thing, ctx):
        await ctx.set_status({"member": ctx.member})
        try:
            await ctx.sleep("1h")
        finally:
            await asyncio.sleep(0.3)
"""
PLAIN = """
@operator.daemon(THINGS)
def thing(thing, ctx):
    with span(thing, ctx):
        ctx.set_status({"member": ctx.member})
        try:
            while True:
                ctx.sleep("1h")
        finally:
            time.sleep(0.3)
"""


def alive(world):
    return [span for span in world.spans() if span.end is None]


@pytest.mark.parametrize("source", [ASYNC, PLAIN], ids=["async", "plain"])
def test_daemon_has_ended_before_its_bucket_moves_and_starts_on_the_new_owner(world, source):
    names = world.create_many(40)  # More than the concurrency of reconciles.
    a = world.run(source, "--grace=200s")
    eventually(lambda: len(alive(world)) == 40)
    world.start("b")
    held = world.balanced("a", "b")
    owners = {name: "a" if world.bucket(name) in held["a"] else "b" for name in names}
    eventually(lambda: sorted((s.name, s.member) for s in alive(world)) == sorted(owners.items()))
    assert len(world.spans()) == 40 + Counter(owners.values())["b"]
    assert a.process.stop(100) == 0
    eventually(lambda: [span.member for span in alive(world)] == ["b"] * 40)
    world.assert_no_overlap()
    assert "failed" not in a.log


def test_daemon_restarts_on_a_new_spec_and_ends_with_its_object(world):
    world.run(ASYNC)
    world.create("x", n=1)
    eventually(lambda: world.status("x"))
    world.api.patch(world.things, "x", {"metadata": {"finalizers": ["a.b/c"], "annotations": {"a": "b"}}})
    world.change("x", n=2)
    eventually(lambda: [span.thing["spec"]["n"] for span in alive(world)] == [2])
    world.api.delete(world.things, "x")
    eventually(lambda: not alive(world))
    assert [span.thing["spec"]["n"] for span in world.spans()] == [1, 2]
    world.api.patch(world.things, "x", {"metadata": {"finalizers": None}})
    world.create("x", n=3)
    eventually(lambda: alive(world))
    world.api.delete(world.things, "x")
    eventually(lambda: not alive(world))
    world.assert_no_overlap()


@pytest.mark.parametrize(
    "choice",
    ['only=lambda thing: thing["metadata"]["name"] != "unchosen"', 'fields="metadata.name!=unchosen"'],
    ids=["only", "selector"],
)
def test_timers_and_daemons_wait_for_the_finalizer_that_would_clean_up_after_them(world, choice):
    world.run(f"""
@operator.reconcile(THINGS, concurrency=1, {choice})
async def thing(thing, ctx):
    note("reconcile", thing["metadata"]["name"])
    await until("go")

@operator.finalize(THINGS)
async def clean(thing, ctx):
    pass

@operator.timer(THINGS, every="1h")
async def measure(thing, ctx):
    note("timer", thing["metadata"]["name"], held=bool(thing["metadata"].get("finalizers")))

@operator.daemon(THINGS)
async def follow(thing, ctx):
    note("daemon", thing["metadata"]["name"], held=bool(thing["metadata"].get("finalizers")))
""")

    def calls(name):
        return {(n["what"], n["held"]) for n in world.notes(name=name) if "held" in n}

    world.create("first")
    eventually(lambda: world.notes("reconcile", "first"))
    world.create("queued")  # The only worker is busy, so this one has no finalizer yet.
    world.create("unchosen")
    eventually(lambda: calls("unchosen") == {("timer", False), ("daemon", False)})
    assert not calls("queued")
    (world.directory / "go").touch()
    eventually(lambda: calls("first") == calls("queued") == {("timer", True), ("daemon", True)})


def test_status_without_a_subresource_does_not_restart_a_daemon(bare_world):
    world = bare_world.install(status=False)
    world.run(ASYNC + TIMER.format(every=0.2).replace("def thing", "def tick"))
    world.create("x", n=1)
    eventually(lambda: len(world.notes("tick")) >= 6 and world.spans())
    world.change("x", n=2)
    eventually(lambda: [span.thing["spec"]["n"] for span in alive(world)] == [2])
    assert [span.thing["spec"]["n"] for span in world.spans()] == [1, 2]


def test_daemon_and_reconciler_that_each_write_do_not_keep_each_other_awake(world):
    world.run("""
        @operator.reconcile("configmaps", labels={"for": operator.name})
        async def stamp(config, ctx):
            await asyncio.sleep(0.05)
            await ctx.patch({"data": {"reconciled": str(time.time())}})

        @operator.daemon("configmaps", labels={"for": operator.name})
        async def follow(config, ctx):
            note("up", n=config["data"]["n"])
            await ctx.patch({"data": {"started": str(time.time())}})
            await ctx.sleep("1h")
    """)
    metadata = {"name": "x", "labels": {"for": world.operator}}
    world.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"n": "0"}})
    ups = eventually(lambda: (found := world.notes()) and found[-1]["at"] - found[0]["at"] > 3 and found)
    assert len(ups) <= 2 * FREE_LINKS
    world.api.patch("configmaps", "x", {"data": {"n": "1"}})
    eventually(lambda: world.notes()[-1]["n"] == "1")


def test_daemon_that_raises_is_started_again_with_back_off_and_one_that_returns_is_not(world):
    world.run("""
        @operator.daemon(THINGS)
        async def thing(thing, ctx):
            note("start", thing["metadata"]["name"], attempt=ctx.attempt)
            if thing["spec"].get("fails"):
                raise ValueError
    """)
    world.create("returns")
    world.create("fails", fails=True)
    starts = eventually(lambda: len(found := world.notes("start", "fails")) >= 5 and found)
    assert [start["attempt"] for start in starts[:5]] == [1, 2, 3, 4, 5]
    assert starts[4]["at"] - starts[3]["at"] > 0.3 and len(world.notes("start", "returns")) == 1


TIMER = """
@operator.timer(THINGS, every={every!r})
async def thing(thing, ctx):
    note("tick", thing["metadata"]["name"], wall=time.time(), n=thing["spec"].get("n"))
    await ctx.set_status({{"at": time.time()}})
    if thing["spec"].get("fails"):
        raise shoal.PermanentError("no")
"""


def test_timer_keeps_its_period_with_the_latest_object_even_after_a_permanent_error(world):
    world.run(TIMER.format(every=0.5))
    world.create("x", fails=True)
    eventually(lambda: len(world.notes("tick")) >= 2)
    for n in range(20):
        world.change("x", n=n)
    ticks = eventually(lambda: len(found := world.notes("tick")) >= 6 and found[-1]["n"] == 19 and found)
    # One call on creation, and at most one for each turn since.
    assert len(ticks) <= 3 + (ticks[-1]["at"] - ticks[0]["at"]) / 0.5


def test_idle_timer_waits_until_the_spec_has_stopped_changing(world):
    world.run(TIMER.format(every=0.2).replace("every=", "idle=2, every="))
    changed = {0: time.monotonic()}
    world.create("x", n=0)
    for n in (1, 2):
        eventually(lambda n=n: len([tick for tick in world.notes("tick") if tick["n"] == n - 1]) >= 2)
        changed[n] = time.monotonic()
        world.change("x", n=n)
    ticks = eventually(lambda: (found := world.notes("tick"))[-1]["n"] == 2 and found)
    assert all(tick["at"] >= changed[tick["n"]] + 2 for tick in ticks)


def test_slow_timer_runs_for_a_new_object_at_once_but_a_takeover_does_not_fire_them_all(world):
    a = world.run(TIMER.format(every="1h"))
    world.create_many(60)
    eventually(lambda: len({tick["name"] for tick in world.notes("tick")}) == 60)
    a.process.stop()
    before = len(world.notes("tick"))
    world.run()
    world.create("marker")
    eventually(lambda: world.notes("tick", "marker"))
    # They are spread over ten minutes.
    assert len(world.notes("tick")) - before < 15


@examples(100)
@given(st.text(max_size=9), st.floats(0.1, 86400), st.floats(1e9, 3e9), st.floats(0, 1))
def test_every_replica_computes_the_same_turns(name, period, now, part):
    wait = until_turn(name, period, now)
    assert 0 <= wait <= period
    later = now + wait * part * 0.9
    assert wait < 1e-3 or later + until_turn(name, period, later) == pytest.approx(now + wait, abs=1e-3)


def test_turns_are_spread_over_the_period():
    waits = sorted(until_turn(f"poll team/site-{n}", 600, 1.8e9) for n in range(2000))
    assert max(later - earlier for earlier, later in pairwise([0, *waits, 600])) < 5
    assert max(Counter(wait // 60 for wait in waits).values()) < 250


def test_mistakes_in_a_declaration_are_named():
    operator = shoal.Operator("x")
    with pytest.raises(InputError, match="every must be at least"):
        operator.timer("pods", every=0)
    with pytest.raises(InputError, match="daemon has no option timeout"):
        operator.daemon("pods", timeout=1)
    operator.daemon("pods", labels="a=b")(lambda pod, ctx: None)
    with pytest.raises(InputError, match="finalizer on every object"):
        operator.finalize("pods")(lambda pod, ctx: None)
