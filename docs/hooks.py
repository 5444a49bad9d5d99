"""MkDocs hooks: the site's files, and the reference that is generated from the code."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
import yaml
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import shoal
from shoal.cli.main import application
from shoal.fleet.admin.definitions import definitions
from shoal.sandbox import testing

ROOT = Path(__file__).parents[1]
CHART = ROOT / "deploy/helm/shoal"
PUBLISHED = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE",
    "docs/*.md",
    "docs/images",
    "examples",
    "deploy",
]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Lays the site out like the repository, so that one relative link works in both."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *PUBLISHED]
    paths = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    ours = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*ours, *(file for file in files if file.src_dir != config.docs_dir)])


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    generated = {
        "docs/reference/commands.md": lambda: _command(typer.main.get_command(application()), "shoal"),
        "docs/reference/python.md": lambda: _python(markdown),
        "docs/reference/kinds.md": _kinds,
        "docs/reference/chart.md": lambda: [f"```yaml\n{(CHART / 'values.yaml').read_text()}```"],
    }
    return "\n\n".join([markdown, *generated.get(page.file.src_uri, list)()])


def _command(command: Any, name: str) -> Iterator[str]:
    yield f"{'#' * max(2, name.count(' ') + 1)} {name}"
    yield f"```text\n{command.get_help(typer.Context(command, info_name=name, terminal_width=90))}\n```"
    for word, each in getattr(command, "commands", {}).items():
        yield from _command(each, f"{name} {word}")


def _python(markdown: str) -> Iterator[str]:
    """The page's table of members says what is public, so nothing else is shown."""
    rows = re.findall(r"^\|(.*)\|(.*)\|$", markdown.partition("| Class |")[2], re.MULTILINE)
    public = {
        name: re.findall(r"`(\w+)`", its) for names, its in rows for name in re.findall(r"`(\w+)`", names)
    }
    for module in (shoal, testing):
        for name in module.__all__:
            yield f"::: {module.__name__}.{name}\n    options: {{members: {public.get(name, [])}}}"


def _kinds() -> Iterator[str]:
    for crd in [yaml.safe_load((CHART / "crds/topologies.yaml").read_text()), *definitions()]:
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        yield f"## {crd['spec']['names']['kind']}\n\n{schema.get('description', '')}"
        yield "\n".join(["| Field | Type | Meaning |", "|---|---|---|", *_fields(schema, "")])


def _fields(schema: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        meaning = " ".join(field.get("description", "").split())
        for key, title in (("enum", "One of"), ("default", "The default is")):
            if key in field:
                meaning += f" {title} `{field[key]}`."
        if name not in ("apiVersion", "kind", "metadata") or prefix:
            yield f"| `{prefix}{name}` | {field.get('type', '')} | {meaning} |"
        inner = field.get("items") or field.get("additionalProperties")
        if isinstance(inner, dict):
            yield from _fields(inner, f"{prefix}{name}[].")
        else:
            yield from _fields(field, f"{prefix}{name}.")
