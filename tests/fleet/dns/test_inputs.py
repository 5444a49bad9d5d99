"""Flags, the subnet map and the state file."""

from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.errors import InputError
from shoal.fleet.dns.state import StateFile
from shoal.fleet.dns.subnets import Place, SubnetMap, load_subnets
from tests.fleet.commands import shoal_fleet
from tests.fleet.dns.rig import DOMAIN, fleet_service, source
from tests.fleet.dns.zones import inside, outside, shop
from tests.properties import examples, one_of


@pytest.mark.parametrize("base", ["0.0.0.0/26", "255.255.255.192/26", "2001:db8::/122"])
@examples(18)
@given(st.data())
def test_the_longest_prefix_wins_and_the_scope_is_the_widest_network_with_one_answer(base, data):
    block = ip_network(base)
    networks = st.sampled_from([net for extra in range(7) for net in block.subnets(extra)])
    entries = data.draw(
        st.dictionaries(networks, one_of(b"a", b"b", b"c").map(Place), min_size=1, max_size=12)
    )
    ordered = sorted(entries, key=lambda net: -net.prefixlen)
    truth = {ip: next((entries[net] for net in ordered if ip in net), None) for ip in block}
    subnets = SubnetMap(entries)
    for ip in block:
        place, scope = subnets.locate(ip.packed)
        claimed = ip_network((ip, scope), strict=False)
        inner, wider = ({truth[o] for o in block if o in net} for net in (claimed, claimed.supernet()))
        assert inner == {place}
        assert len(wider) > 1 or (claimed == block and place)


@pytest.mark.parametrize(
    "content",
    [
        b"# offices\n10.1.0.0/16   eu  eu-a  # Paris\n\nfd00::/8\tus\n",
        b"\xef\xbb\xbfSubnet,Region,Zone\r\n10.1.0.0/16, EU, eu-a\r\nfd00::/8,us,\r\n,,\r\n",
        b"zone,note,subnet,region\neu-a,Paris office,10.1.0.0/16,eu\n,,fd00::/8,us\n",
        '"10.1.0.0/255.255.0.0";"eu";"eu-a"\nfd00::/8;us\nfd00::/8;us'.encode("utf-16"),
    ],
)
def test_a_map_is_read_as_people_save_it_and_flags_override_it(tmp_path, content):
    (tmp_path / "map").write_bytes(content)
    assert load_subnets(str(tmp_path / "map"), []).places == {Place(b"eu", b"eu-a"), Place(b"us")}
    subnets = load_subnets(str(tmp_path / "map"), ["10.1.0.0/16=/rack"])
    assert subnets.locate(bytes([10, 1, 2, 3])) == (Place(b"", b"rack"), 16)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("10.1.0.1/16 eu", "Did you mean 10.1.0.0/16"),
        ("10.1.0.0/33 eu", "is not a subnet"),
        ("10.1.0.0/16", "write SUBNET REGION"),
        ("10.1.0.0/16 eu eu-a rack", "write SUBNET REGION"),
        ("10.1.0.0/16 éu", "cannot be a region"),
        ("10.0.0.0/8 us", "already mapped"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, line, cause):
    (tmp_path / "map").write_text(f"10.0.0.0/8 eu\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=f"map, line 2: .*{cause}"):
        load_subnets(str(tmp_path / "map"), [])


def test_an_empty_map_is_refused(tmp_path):
    (tmp_path / "map").write_text("subnet,region\n")
    with pytest.raises(InputError, match="lists no subnet"):
        load_subnets(str(tmp_path / "map"), [])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--domain=", "is not a domain"),
        ("--domain=a..b", "is not a domain"),
        ("--domain=ClusterSet.local.", "leave the flag out"),
        ("--subnet=10.0.0.0/8=eu", "need --domain"),
        ("--ttl=1.5s", "whole seconds"),
        ("--check-interval=0s", "from 100ms"),
        ("--min-addresses=9", "from 1 to 8"),
        ("--state=", "is empty"),
        ("--rate-limit=-1", "from 0, for no limit"),
        ("--rate-limit-slip=11", "from 0 to 10"),
        ("--rate-limit-slip=2", "need --rate-limit"),
        ("--rate-limit-exempt=10.0.0.1/8", "no host bits"),
        ("--nameserver=10.0.0.1", "write it like"),
        ("--nameserver=ns.clusterset.local", "give its address"),
        ("--nameserver=ns.example.com=10.0.0.1", "takes no address"),
    ],
)
def test_a_wrong_flag_is_named(flags, cause, tmp_path):
    result = shoal_fleet("dns", flags, kubeconfig=tmp_path / "absent")
    assert result.code == 2 and cause in result.err


async def test_both_zones_come_back_from_their_state_files(tmp_path):
    published = outside().put(fleet_service("shop", "web", source("a", ips=["192.0.2.1"])))
    for before, after, zone, name in (
        (shop(1), inside(), "clusterset.local", "db-0.east.db.shop.svc"),
        (published, outside(), DOMAIN, "web.shop.eu-a.eu"),
    ):
        path = str(tmp_path / zone)
        assert not StateFile(path, zone, before.source).restore()
        await StateFile(path, zone, before.source).save()
        assert StateFile(path, zone, after.source).restore()
        assert after.values(f"{name}.{zone}") == before.values(f"{name}.{zone}") != []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"apiVersion: v1\n", "is not a state file"),
        (b'{"format":1,"zone":"fleet.test","data":{"services":5}}', "is not a state file"),
        (b'{"format":2,"zone":"fleet.test","data":{}}', "has format 2"),
        (b'{"format":1,"zone":"other.test","data":{}}', "is for the zone 'other.test'"),
    ],
)
def test_another_file_is_not_taken_for_the_state(tmp_path, content, cause):
    (tmp_path / "state").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        StateFile(str(tmp_path / "state"), DOMAIN, outside().source).restore()


async def test_a_state_that_cannot_be_written_is_an_error_at_the_start_and_retried_later(tmp_path, caplog):
    state = StateFile(str(tmp_path / "missing" / "state"), DOMAIN, outside().source)
    with pytest.raises(InputError, match="No such file"):
        state.restore()
    await state.save()
    await state.save()
    (tmp_path / "missing").mkdir()
    await state.save()
    assert state.restore() and len(caplog.records) == 1
