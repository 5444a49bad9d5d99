"""Builds Shoal's image and an operator's with no daemon, and runs them as a kubelet would: not root, read-only.

    make image                         # on python:3.11-slim
    make image IMAGE=--debootstrap     # where no registry can be reached

It needs root, buildah and bubblewrap. The images live in a temporary folder.
"""

import argparse
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from shoal.process.tether import spawn
from shoal.sandbox.control_plane import ControlPlane
from shoal.sandbox.sync_client import SyncClient
from shoal.sandbox.waiting import eventually

ROOT = Path(__file__).parents[1]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


class Images:
    def __init__(self, directory):
        self.directory, self.pull = directory, []

    def buildah(self, *args):
        store = [f"--root={self.directory}/store", f"--runroot={self.directory}/run", "--storage-driver=vfs"]
        return run("buildah", *store, *args, env=os.environ | {"BUILDAH_ISOLATION": "chroot"}).strip()

    def stand_in_for_base(self):
        """Debian with its own Python, which trusts the certificates that this machine does."""
        root = self.directory / "base"
        run(
            "debootstrap",
            "--variant=minbase",
            "--include=python3-venv,python3-pip,python-is-python3",
            "bookworm",
            root,
        )
        shutil.rmtree(root / "var/cache/apt/archives")
        next(root.glob("usr/lib/python3*/EXTERNALLY-MANAGED")).unlink()
        shutil.copyfile(ssl.get_default_verify_paths().cafile, root / "etc/trusted.pem")
        (root / "etc/pip.conf").write_text("[global]\ncert = /etc/trusted.pem\n")
        container = self.buildah("from", "scratch")
        self.buildah("add", container, root, "/")
        self.buildah("config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", container)
        self.buildah("commit", "--quiet", "--rm", container, f"python:{PYTHON}-slim")
        self.pull = ["--pull-never"]

    def build(self, name, context, *flags):
        """Returns the command that runs a program in the image, as its user and with its variables."""
        print(f"Building {name}", flush=True)
        self.buildah("build", "--quiet", *self.pull, *flags, "--tag", name, context)
        config = json.loads(self.buildah("inspect", "--type=image", name))["OCIv1"]["config"]
        root = self.buildah("mount", self.buildah("from", "--pull-never", name))
        user, group = config["User"].split(":")
        assert int(user), "the image's user is root"
        command = ["bwrap", "--die-with-parent", "--unshare-pid", "--ro-bind", root, "/"]
        command += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/tmp"]
        command += ["--ro-bind", self.directory / "kubeconfig", "/tmp/kubeconfig"]
        command += ["--chdir", config.get("WorkingDir") or "/"]
        command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"]
        return [*command, "env", "-i", *config["Env"], "KUBECONFIG=/tmp/kubeconfig"]


def operators_project(folder):
    """As the manual has an author do it."""
    folder.mkdir()
    shutil.copy(ROOT / "examples/sites.py", folder)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir=wheels", ROOT, cwd=folder)
    text = run(sys.executable, "-m", "shoal", "manifests", "sites.py", "--dockerfile", cwd=folder)
    (folder / "Dockerfile").write_text(text)
    return folder


def members(port):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=10) as answer:
        return "\nshoal_mesh_members 1" in answer.read().decode()


def check(directory, shoal, operator):
    with ControlPlane() as plane, SyncClient(plane.kubeconfig, "default") as api, ExitStack() as processes:
        (directory / "kubeconfig").write_text(plane.kubectl("config", "view", "--raw", "--flatten"))
        (directory / "kubeconfig").chmod(0o644)
        for image in (shoal, operator):
            assert run(
                *image, "sh", "-c", "id -u; touch /var/tmp/x 2>/dev/null || echo read-only"
            ).split() == [
                "65532",
                "read-only",
            ]
        plane.kubectl(
            "apply", "-f", "-", input=(ROOT / "examples/sites.yaml").read_text().split("\n---\n")[0]
        )
        plane.kubectl("wait", "--for=condition=established", "crd/sites.example.com")
        api.create(
            {
                "apiVersion": "example.com/v1",
                "kind": "Site",
                "metadata": {"name": "a"},
                "spec": {"title": "A"},
            }
        )
        processes.enter_context(spawn([*operator, "shoal", "run", "sites.py"]))
        eventually(lambda: api.get("sites", "a").get("status"), 120)
        assert api.get("configmaps", "a")["data"]
        print("The operator reconciled a Site.")

        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        flags = [
            "--listen",
            f"127.0.0.1:{port}",
            "--node",
            "a",
            "--membership",
            "gossip",
            "--key-file",
            "/tmp/key",
        ]
        script = (
            'python -c "import secrets; print(secrets.token_hex())" >/tmp/key && exec shoal mesh agent "$@"'
        )
        processes.enter_context(spawn([*shoal, "sh", "-c", script, "-", *flags]))
        eventually(lambda: members(port), 120)
        print("The mesh agent is a member.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--debootstrap", action="store_true", help="make the base from Debian 12's packages")
    options = parser.parse_args()
    if missing := [
        it for it in ("buildah", "bwrap", *["debootstrap"] * options.debootstrap) if not shutil.which(it)
    ]:
        sys.exit(f"{missing[0]} is not installed: apt-get install buildah bubblewrap debootstrap")
    with tempfile.TemporaryDirectory() as name:
        images = Images(Path(name))
        if options.debootstrap:
            images.stand_in_for_base()
        shoal = images.build("shoal", ROOT, f"--build-arg=PYTHON={PYTHON}")
        check(Path(name), shoal, images.build("sites", operators_project(Path(name, "sites"))))


if __name__ == "__main__":
    main()
