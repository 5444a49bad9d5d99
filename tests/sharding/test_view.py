from shoal.sharding.records import Record
from shoal.sharding.view import View


def test_a_gateways_list_version_is_not_compared_with_the_next_but_its_records_are():
    view, records = View(1), [Record("table", None, "uid", 7)]
    for version in (9, 2 * 10**29, 10**29, 9):
        view.listed(records, version, 0, 0)
        assert not view.rewound
    view.listed([Record("table", None, "uid", 6)], 10**29, 0, 0)
    assert view.rewound
