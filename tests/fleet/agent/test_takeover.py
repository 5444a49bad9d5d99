"""Which fields pass to the fleet, and how a difference is put."""

from msgspec.structs import astuple

from shoal.fleet.agent import takeover
from shoal.fleet.agent.manifests import Ref

THING, SECRET = Ref("example.com/v1", "Thing", "shop", "one"), Ref("v1", "Secret", "shop", "login")


def entry(manager, *names, operation="Update", **more):
    fields = {
        "f:spec": {f"f:{name}": {} for name in names},
        "f:metadata": {"f:finalizers": {f'v:"{manager}"': {}}},
    }
    return {"manager": manager, "operation": operation, "fieldsV1": fields, **more}


def thing(*entries):
    spec = dict.fromkeys(("size", "old", "injected", "count", "bound"), 1)
    return {"metadata": {"managedFields": list(entries), "finalizers": ["terraform"]}, "spec": spec}


def test_any_manager_that_set_a_field_of_the_manifest_is_replaced_and_the_others_keep_theirs():
    others = [
        entry("injector", "injected"),
        entry("autoscaler", "size", "count", subresource="scale"),
        entry("kube-controller-manager", "size", "bound"),
    ]
    own = {
        "manager": "fleet",
        "operation": "Apply",
        "fieldsV1": {"f:metadata": {"f:labels": {}}, "f:spec": {"f:size": {}}},
    }
    live = thing(entry("terraform", "size", "old", "injected"), *others)
    managers = takeover.divide(THING, live, thing(own), "fleet")
    result = takeover.stripped(live, managers.surplus)
    assert managers.others == others and takeover.foreign_fields(managers) == ["spec.injected"]
    assert list(map(astuple, takeover.differences(THING, live, result))) == [("spec.old", "1", "")]

    # For an object with no managers the server names one, which has every field.
    managers = takeover.divide(
        THING, thing(), thing(own, entry("before-first-apply", "size", "old")), "fleet"
    )
    assert managers.surplus["f:spec"] == {"f:old": {}}


def test_a_new_order_is_a_difference_and_a_long_value_is_shown_where_it_differs():
    def obj(names, text):
        return {"metadata": {}, "spec": {"env": [{"name": name} for name in names], "text": "x" * 900 + text}}

    order, text = takeover.differences(THING, obj("ab", "one"), obj("ba", "two"))
    assert astuple(order) == ("the order of spec.env", '["a","b"]', '["b","a"]')
    assert text.before.endswith('xone"') and text.after.endswith('xtwo"') and len(text.after) < 50


def test_a_secrets_values_are_never_quoted():
    applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "b2xk"}}
    live, result = (
        {"metadata": applied, "data": {"a": "b2xk"}},
        {"metadata": {}, "data": {"a": "bmV3", "b": "bmV3"}},
    )
    changes = list(map(astuple, takeover.differences(SECRET, live, result)))
    assert changes == [("data.a", "***", "*** (new)"), ("data.b", "", "*** (new)")]
    assert takeover.lost_keys(SECRET, live, result) == ["a"]
