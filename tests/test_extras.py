import os
import shlex
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shoal.extras import REQUIREMENTS, install_command


def test_requirements_are_those_of_the_project(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    for extra, requirements in REQUIREMENTS.items():
        assert list(requirements) == project["optional-dependencies"][extra]


def test_command_installs_into_this_python_with_the_installer_that_there_is(monkeypatch, tmp_path):
    python, packages = "/my env/bin/python", REQUIREMENTS["xds"]
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "pip.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    by_pip = [python, "-m", "pip", "install", *packages]
    assert shlex.split(install_command("xds")) == by_pip
    monkeypatch.setitem(sys.modules, "pip", None)
    assert shlex.split(install_command("xds")) == [python, "-m", "ensurepip", "&&", *by_pip]
    (tmp_path / "uv").touch(0o755)
    assert shlex.split(install_command("xds")) == ["uv", "pip", "install", "--python", python, *packages]


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["numpy", "highspy", "dns", "grpc", "envoy", "rattler", "lightkube"]))
from shoal.cli.main import main
main()
"""


def without_extras(*words):
    command = [sys.executable, "-P", "-c", WITHOUT_EXTRAS, *words]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"KUBECONFIG": os.devnull}
    )


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("doctor --audit-log x", "doctor"),
        ("mesh collector --key-file x", "mesh"),
        ("mesh simulate", "mesh"),
        ("route controller", "routing"),
        ("route explain", "routing"),
        ("route simulate x", "routing"),
        ("route xds", "xds"),
        ("fleet agent", "fleet"),
        ("sandbox --clusters 2", "fleet"),
        ("fleet dns", "fleet"),
        ("demo fleet", "fleet"),
    ],
)
def test_a_command_that_lacks_its_extra_prints_the_line_that_installs_it(command, extra):
    result = without_extras(*command.split())
    assert result.returncode == 1 and result.stderr.endswith(f"Run: {install_command(extra)}\n")
    assert result.stderr.count("\n") == 1


def test_every_command_loads_and_an_operator_is_printed_with_no_extra(pytestconfig):
    assert "gateway" in without_extras("--help").stdout
    assert (
        "Deployment"
        in without_extras("manifests", pytestconfig.rootpath / "examples/sites.py", "--offline").stdout
    )


def test_every_dependency_is_pinned_to_a_version_that_it_allows(pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    lines = (pytestconfig.rootpath / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): pin for name, pin in (it.split("==") for it in lines if it[0] != "#")}
    extras = [it for name, each in project["optional-dependencies"].items() if name != "bench" for it in each]
    for each in map(Requirement, [*project["dependencies"], *extras]):
        assert each.name == "shoal" or pins[canonicalize_name(each.name)] in each.specifier, each
