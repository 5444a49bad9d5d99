"""docs/reference/python.md lists exactly what is public. Once released, nothing may leave that list."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import shoal
from shoal.kube.subresources import SubresourceVerbs
from shoal.sandbox import testing

REFERENCE = (Path(__file__).parent.parent / "docs/reference/python.md").read_text()
PUBLIC = {name: getattr(module, name) for module in (shoal, testing) for name in module.__all__}
# Shoal's other packages use these, so they have no underscore. The reference leaves them out.
SHARED = {
    "ApiError": {"fields"},
    "Client": {
        "call",
        "config",
        "discovery",
        "guarded",
        "pages",
        "resolve",
        "resource_of",
        "using",
        "read",
        "scan",
        "transport",
    },
    "KubeError": {"passing"},
    "Manager": {
        "liveness_failure",
        "controllers",
        "coordinator",
        "drain_time",
        "explain",
        "gate",
        "load_time",
        "operator",
        "problem",
        "shares_work",
        "sources",
        "webhook_problem",
    },
    "Settings": {
        "certificate_seconds",
        "context",
        "file",
        "filter",
        "kubeconfig",
        "log_format",
        "log_level",
        "membership",
        "namespace",
        "role_advice",
        "sharding",
        "webhook_listen",
        "webhook_url",
    },
    "ShoalError": {"exit_code"},
}


def table(heading):
    """Each row as the names in its first two cells."""
    text = REFERENCE[REFERENCE.index(f"| {heading} |") :].partition("\n\n")[0]
    rows = [row.split("|")[1:3] for row in text.splitlines()[2:]]
    return [[re.findall(r"`(\w+)`", cell) for cell in row] for row in rows]


def members(cls):
    """What a class adds to its public bases, with the attributes that its methods set."""
    assigned = re.findall(r"\bself\.(\w+)", inspect.getsource(cls))
    private = [base for base in cls.__mro__[1:] if base is SubresourceVerbs]
    own = {
        *vars(cls),
        *inspect.get_annotations(cls),
        *assigned,
        *(name for base in private for name in vars(base)),
    }
    inherited = {name for base in cls.__mro__[1:] if base not in private for name in dir(base)}
    return {name for name in own - inherited if not name.startswith("_")}


@pytest.mark.parametrize("module", [shoal, testing], ids=lambda module: module.__name__)
def test_a_module_exports_the_names_in_the_reference_and_no_others(module):
    listed = [name for names, _ in table(f"In `{module.__name__}`") for name in names]
    assert sorted(module.__all__) == sorted(listed)


def test_a_class_has_the_members_in_the_reference_and_no_others():
    listed = {name: set(its) for names, its in table("Class") for name in names}
    found = {
        name: members(it) - SHARED.get(name, set()) for name, it in PUBLIC.items() if inspect.isclass(it)
    }
    assert {name: its for name, its in found.items() if its} == listed


def test_every_public_name_and_method_has_a_docstring():
    listed = {name: its for names, its in table("Class") for name in names}
    bare = []
    for name in shoal.__all__:
        it = PUBLIC[name]
        methods = [vars(it).get(member) for member in listed.get(name, ())]
        for each in (it, *filter(inspect.isfunction, methods)):
            # A dataclass without a docstring gets its signature as one.
            if not each.__doc__ or each.__doc__.startswith(f"{name}("):
                bare.append(each.__qualname__)
    assert bare == []


def test_type_checkers_see_the_names_that_are_there_at_run_time():
    (block, *_) = [node for node in ast.parse(inspect.getsource(shoal)).body if isinstance(node, ast.If)]
    seen = {
        alias.asname: getattr(importlib.import_module(node.module), alias.name)
        for node in block.body
        for alias in node.names
    }
    assert seen == {name: PUBLIC[name] for name in shoal.__all__}
