"""Runs `shoal fleet` in this process, and makes manifests for it."""

import json
from dataclasses import dataclass

from typer.testing import CliRunner

from shoal.cli.main import application
from shoal.errors import ShoalError


@dataclass
class Result:
    code: int
    out: str
    err: str


def shoal_fleet(*args, kubeconfig=None, documents=()):
    flags = ["--kubeconfig", kubeconfig] if kubeconfig else []
    text = "\n".join(map(json.dumps, documents))
    result = CliRunner().invoke(application(["fleet"]), ["fleet", *map(str, [*args, *flags])], input=text)
    if isinstance(result.exception, ShoalError):
        return Result(result.exception.exit_code, result.stdout, f"{result.stderr}{result.exception}")
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return Result(result.exit_code, result.stdout, result.stderr)


def manifest(kind, name, api_version="v1", metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def deployment(name="web", replicas=3, image="web:1", **metadata):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("Deployment", name, "apps/v1", metadata, spec=spec)


def workload(name="web", **spec):
    return manifest("Workload", name, "shoal.dev/v1alpha1", spec=spec)
