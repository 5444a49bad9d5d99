import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.errors import InputError, ShoalError
from shoal.etcd.activity import is_write
from shoal.etcd.cleanup import objection
from shoal.etcd.cluster import Access, Change, Cluster, Entry
from shoal.etcd.compare import compare, drift, paired
from shoal.etcd.move import parse_move, parse_resources
from shoal.etcd.plan import work_seconds
from shoal.etcd.record import Folder
from shoal.etcd.tools import Tools
from tests.etcd.rig import ETCD, ETCDCTL, process
from tests.properties import examples, one_of

OLD = ["https://old.invalid:2379"]


def move(*resources, prefix="/registry", to=("https://a.invalid:2379",), members=(), overrides=""):
    return parse_move(parse_resources(resources), prefix, OLD, to, members, overrides)


def test_the_flag_names_each_group_and_keeps_other_overrides():
    both = move(
        "leases.coordination.k8s.io,po",
        to=["https://a.invalid:2379,https://b.invalid:2379/"],
        overrides="--etcd-servers-overrides=/events#https://e.invalid:2379",
    )
    servers = "https://a.invalid:2379;https://b.invalid:2379"
    assert both.flag_before == "--etcd-servers-overrides=/events#https://e.invalid:2379"
    assert both.flag == f"{both.flag_before},coordination.k8s.io/leases#{servers},/pods#{servers}"
    assert list(both.members.values()) == ["https://a.invalid:2380", "https://b.invalid:2380"]


def test_a_resource_with_an_override_moves_only_from_where_that_points():
    with pytest.raises(InputError, match=r"already have an override.*--endpoints https://e.invalid:2379"):
        move("events", overrides="/events#https://e.invalid:2379")
    assert move("events", overrides=f"/events#{OLD[0]}").flag.endswith("=/events#https://a.invalid:2379")


@pytest.mark.parametrize(
    ("prefix", "start"), [("kube//a/", b"/kube/a/pods/"), ("/", b"/pods/"), ("", b"/pods/")]
)
def test_a_span_holds_the_resource_and_not_its_namesakes(prefix, start):
    first, end = move("pods", prefix=prefix).span("pods")
    assert first == start and first < start + b"\xff" < end < start[:-1] + b"ecuritypolicy/"


@pytest.mark.parametrize(
    "wrong",
    [
        {"to": ["a.invalid:2379"]},
        {"to": ["https://a.invalid:2379;x"]},
        {"to": ["https://a.invalid:99999"]},
        {"to": ["https://ada:hunter2@a.invalid:2379"]},
        {"to": OLD},
        {"members": ["https://a.invalid:2380"]},
        {"members": ["a=https://a.invalid:2380"], "to": ["https://a.invalid:1,https://b.invalid:1"]},
        {"overrides": "events=https://e.invalid:2379"},
        {"prefix": "/a\0"},
    ],
)
def test_bad_input_is_refused(wrong):
    with pytest.raises(InputError) as refusal:
        move("pods", **wrong)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("name", ["sites.example.com", "events.example.com"])
def test_a_custom_resource_is_refused_with_the_reason(name):
    result = process("split", name)
    assert (
        result.returncode == 2 and "custom resource" in result.stderr and "silently ignores" in result.stderr
    )


FATES = ["same", "expired", "missing", "extra", "different"]
CHANGES = [{"value": b"valuf"}, {"lease": 9}, {"mod_revision": 4}]


@examples(30)
@given(st.lists(st.tuples(st.integers(0, 3), one_of(*FATES), one_of(*CHANGES)), max_size=60))
def test_a_comparison_finds_every_fault_and_forgives_only_expiry(keys):
    sides, expected = ([], []), dict.fromkeys(FATES, 0)
    alive = ({1, 2}, {1, 3})  # Lease 2 has run out in the copy, and 3 in the original.
    for number, (lease, fate, change) in enumerate(keys):
        entry = Entry(b"%03d" % number, b"value", 2, 3, 2, lease)
        original = copy = entry
        if fate == "different":
            copy = msgspec.structs.replace(entry, **change)
        elif fate in ("missing", "expired"):
            copy, fate = None, "expired" if entry.lease == 2 else "missing"
        elif fate == "extra":
            original, fate = None, "expired" if entry.lease == 3 else "extra"
        expected[fate] += 1
        for side, kept in zip(sides, (original, copy), strict=True):
            side += [kept] if kept else []
    found = compare(paired(*sides), lambda: alive[0], lambda: alive[1])
    counts = [found.same, found.expired, found.missing.count, found.extra.count, found.different.count]
    assert counts == list(expected.values())
    assert bool(found.faults) == any(counts[2:])


KEPT, GONE, FRESH = Entry(b"a", b"1", 2, 2), Entry(b"b", b"1", 3, 3), Entry(b"c", b"1", 11, 11)


@pytest.mark.parametrize(
    ("old", "new", "whole", "reason"),
    [
        ([KEPT, GONE], [KEPT, FRESH], True, ""),
        ([KEPT], [KEPT, FRESH], False, ""),
        ([KEPT], [KEPT, FRESH], True, "1 deleted"),
        ([KEPT, GONE, FRESH], [KEPT, FRESH], False, "written: c"),
        ([KEPT, GONE], [KEPT], True, "nothing shows that it is in use"),
        ([KEPT, GONE], [Entry(b"a", b"2", 2, 2), FRESH], True, "differs where nothing was written: a"),
    ],
)
def test_the_old_copy_may_go_only_if_it_is_untouched_and_the_new_one_is_used(old, new, whole, reason):
    found = objection("pods", drift(paired(old, new), revision=10, lasting=2), whole)
    assert reason in found and bool(reason) == bool(found)


def test_expiry_and_other_tenants_are_not_an_api_server():
    leased, lasting = Entry(b"/registry/events/a", lease=7), Entry(b"/registry/pods/a")
    assert not is_write(Change(leased, 1, leased), "/registry/")
    assert not is_write(Change(Entry(b"/calico/a")), "/registry/")
    for change in (Change(leased, 0, leased), Change(lasting, 1, lasting), Change(Entry(b"compact_rev_key"))):
        assert is_write(change, "/registry/")


def test_the_estimate_grows_with_each_size():
    assert min(work_seconds(8 << 30, 0, 0), work_seconds(0, 1 << 30, 0), work_seconds(0, 0, 10**6)) > 100
    assert work_seconds(1 << 20, 1 << 20, 100) < 15


def test_tools_must_exist_and_be_of_the_clusters_release(tmp_path):
    with pytest.raises(InputError, match=r"not of release 3\.99"):
        Tools(str(ETCDCTL), None, str(ETCD)).check("3.99.0")
    with pytest.raises(InputError, match="pass --etcd FILE"):
        Tools(str(ETCDCTL), None, str(tmp_path / "absent")).check("3.5.0")


def test_a_directory_is_private_and_for_one_split_and_one_process(tmp_path):
    with Folder.opened(tmp_path / "a", create=True) as folder:
        assert folder.path.stat().st_mode & 0o777 == 0o700
        with pytest.raises(ShoalError, match="wait for it"), Folder.opened(folder.path):
            pass
        with pytest.raises(InputError, match="no snapshot is prepared"):
            folder.prepared()
        with pytest.raises(ShoalError, match="MiB are needed"):
            folder.require_space(1 << 60)
        for content, reason in [(b'{"format": 2}', "has format 2"), (b'{"format": 1', "not the state")]:
            (folder.path / "state.json").write_bytes(content)
            with pytest.raises(InputError, match=reason):
                folder.read()
    with pytest.raises(InputError, match="not a split's"), Folder.opened(tmp_path, create=True):
        pass
    with pytest.raises(InputError, match="not the directory of a split"), Folder.opened(tmp_path / "absent"):
        pass


@pytest.mark.parametrize(
    ("version", "usage", "passed"),
    [("3.4.16", "", False), ("3.5.0", "", False), ("3.5.30", "--range", True), ("3.6.0", "", True)],
)
def test_a_range_is_deleted_with_the_flag_where_etcdctl_has_it(tmp_path, version, usage, passed):
    etcdctl, asked = tmp_path / "etcdctl", tmp_path / "asked"
    etcdctl.write_text(
        f'#!/bin/sh\ncase $1 in *version) echo {version};; help) echo "usage {usage}";;\n'
        f'*) echo "$@" >> {asked}; echo {{}};; esac\n'
    )
    etcdctl.chmod(0o755)
    cluster = Cluster("etcd", Access(("unused",)), Tools(str(etcdctl)), 60)
    cluster.delete("a", "b")
    cluster.delete("a")
    assert ["--range" in line for line in asked.read_text().splitlines()] == [passed, False]
