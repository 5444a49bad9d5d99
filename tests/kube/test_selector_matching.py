from shoal.kube.resources import Resource
from shoal.kube.selector_matching import matcher

PODS = Resource("", "v1", "pods", "Pod", namespaced=True)
LABELS = ["", "a", "!a", "a=1", "a==1", "a!=1", "a=", "a in (1, x)", "a notin (7,)", "a>1", "a < 7", "a,b=y"]
FIELDS = [
    "spec.nodeName=",
    "spec.nodeName!=",
    "spec.nodeName==n1,metadata.name!=p1",
    "spec.hostNetwork=true",
    "spec.hostNetwork=false",
    "spec.hostNetwork!=false",
    r"metadata.name!=p1\,p2",
    "status.phase=Pending",
]


def test_selectors_choose_what_the_server_chooses(bare_world):
    api = bare_world.api
    api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web"}})
    for n, labels in enumerate([{}, {"a": "1"}, {"a": "7", "b": "y"}, {"a": "x"}, {"a": ""}]):
        spec = {"containers": [{"name": "main", "image": "none"}], "serviceAccountName": "web"}
        spec |= {"nodeName": "n1"} if n % 2 else {"hostNetwork": n == 2}
        api.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"p{n}", "labels": labels}, "spec": spec}
        )
    pods = api.list("pods")
    for labels, fields in [*((each, "") for each in LABELS), *(("", each) for each in FIELDS)]:
        theirs = [pod["metadata"]["name"] for pod in api.list("pods", labels=labels, fields=fields)]
        ours = [pod["metadata"]["name"] for pod in filter(matcher(PODS, labels, fields), pods)]
        assert ours == theirs and theirs, (labels, fields)
