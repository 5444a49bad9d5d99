"""An operator that is spread over several files."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.cli.test_run import fails

APP = 'import shoal\noperator = shoal.Operator("x")\n'
HANDLER = '@operator.reconcile("{0}")\nasync def {0}(obj, ctx): ...\n'
PACKAGE = {
    "__init__.py": "",
    "app.py": APP,
    "maps.py": "from .app import operator\n" + HANDLER.format("configmaps"),
    "deep/__init__.py": "from ..app import operator\n" + HANDLER.format("secrets"),
    "main.py": "from . import deep, maps\n",
}
BARE_IMPORTS = {
    "__init__.py": "",
    "maps.py": "from main import operator\n" + HANDLER.format("configmaps"),
    "main.py": APP + HANDLER.format("secrets") + "import maps\n",
}


def write(folder, files):
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("folder", "files", "target", "deployed"),
    [
        ("pkg", PACKAGE | {"__init__.py": None}, "pkg.main", "pkg.main"),
        ("src/pkg", PACKAGE, "src/pkg/main.py", "pkg.main"),
        ("src/pkg", PACKAGE | {"__init__.py": "from . import main"}, "pkg", "pkg"),
        ("installed/pkg", PACKAGE | {"__init__.py": "from . import main"}, "pkg.main", "pkg.main"),
        ("operator", PACKAGE | {"__init__.py": None}, "operator.main", "operator.main"),
        ("pkg", BARE_IMPORTS, "pkg/main.py", "pkg.main"),
        (".", PACKAGE, "main.py", "main.py"),
    ],
)
def test_every_handler_is_found_and_the_pods_get_a_name_that_runs(tmp_path, folder, files, target, deployed):
    write(tmp_path / folder, files)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(tmp_path / "installed")]))
    command = [sys.executable, "-P", "-m", "shoal", "manifests", target, "--offline", "-o", "json"]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    objects = {obj["kind"]: obj for obj in json.loads(result.stdout)["items"]}
    assert {"configmaps", "secrets"} <= {
        r for rule in objects["ClusterRole"]["rules"] for r in rule["resources"]
    }
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["command"][:3] == ["shoal", "run", deployed]

    # What the Dockerfile copies is enough to run that name, and nothing else goes with it.
    (tmp_path / "kubeconfig").touch()
    options = {"env": os.environ | {"PYTHONPATH": path}, "capture_output": True, "text": True}
    dockerfile = subprocess.run([*command, "--dockerfile"], cwd=tmp_path, **options).stdout
    (image := tmp_path.with_name(f"{tmp_path.name}-image") / "app").mkdir(parents=True)
    for source, place in map(json.loads, re.findall(r"^COPY (\[.*)", dockerfile, re.MULTILINE)):
        subprocess.run(["cp", "-r", tmp_path / source, image / place], check=True)
    command[command.index(target)] = deployed
    assert subprocess.run(command, cwd=image, **options).stdout == result.stdout
    assert not list(image.rglob("kubeconfig")) and "\nUSER 65532" in dockerfile


@pytest.mark.parametrize(
    ("target", "change", "expected"),
    [
        ("pkg.main", {"maps.py": "import json\njson.loads('')"}, "load pkg/maps.py, line 2: JSONDecodeError"),
        ("pkg/main.py", {"app.py": "\n\ndef f(:"}, "load pkg/app.py, line 3: invalid syntax"),
        ("pkg.main", {"__init__.py": "import absent"}, "load pkg/__init__.py, line 1: ModuleNotFoundError"),
        ("pkg/main.py", {"__init__.py": None}, "Put an __init__.py in its folder"),
        ("pkg.mian", {}, "pkg.mian does not exist"),
        ("pkg.app", {}, "import the modules that do"),
    ],
)
def test_an_error_names_the_authors_own_file_and_line(tmp_path, target, change, expected):
    write(tmp_path / "pkg", PACKAGE | change)
    assert expected in fails(tmp_path, "run", target, code=2)
