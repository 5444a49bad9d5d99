import pytest

from shoal.names import LABEL_KEY


@pytest.mark.parametrize("prefix", ["", "a/", "a-b.c/", "1.2/", "a" * 253 + "/", "a." * 126 + "a/"])
def test_label_key_may_have_any_subdomain_as_its_prefix(prefix):
    assert LABEL_KEY.fullmatch(prefix + "Zone_1.b")
    assert LABEL_KEY.fullmatch(prefix + "x" * 63)
    assert not LABEL_KEY.fullmatch(prefix + "x" * 64)


@pytest.mark.parametrize("prefix", ["", "a..b", "a.-b", "a-.b", ".a", "a.", "A", "a_b", "a/b", "a" * 254])
def test_label_key_may_have_no_other_prefix(prefix):
    assert not LABEL_KEY.fullmatch(f"{prefix}/x")
