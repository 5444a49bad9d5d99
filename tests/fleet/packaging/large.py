"""Manifests as large as an operator's."""

import hashlib

from tests.fleet.commands import manifest


def definition(plural, group="example.com", kib=400, note=""):
    """Its descriptions make it large, as in real ones. It is quick for a server to take."""
    words = "a field that is described at length " * 28
    fields = {f"field{n}": {"type": "string", "description": f"{note}{n} {words}"} for n in range(kib)}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"plural": plural, "kind": plural.title()[:-1]}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    return manifest("CustomResourceDefinition", f"{plural}.{group}", "apiextensions.k8s.io/v1", spec=spec)


def dashboards(name="dashboards", kib=400, text="panel"):
    return manifest("ConfigMap", name, data={"all.json": (text * (kib << 10))[: kib << 10]})


def noise(name, kib):
    """It compresses only to half."""
    return manifest("ConfigMap", name, data={"noise": hashlib.shake_128(name.encode()).hexdigest(kib << 9)})
