"""An index tells a watch which values a change has touched, so that the watch need not decode it again."""

from types import SimpleNamespace

from shoal.runtime.cache.store import Index


def test_an_update_touches_the_old_values_and_the_new_and_only_the_latest_is_known():
    index = Index(lambda key, entry: entry.names)
    first, second = SimpleNamespace(names=["a"]), SimpleNamespace(names=["b"])
    assert index.touched_by("x", None) is None
    index.update("x", first)
    assert index.touched_by("x", first) == ("a",)
    index.update("x", second)
    assert (index.touched_by("x", second), index.touched_by("x", first)) == (("a", "b"), None)
    index.update("x", None)
    assert (index.touched_by("x", None), index.touched_by("y", None)) == (("b",), None)
