"""The docs' links lead somewhere, and what they publish agrees with the code."""

import hashlib
import re
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

import shoal
from shoal.cli.main import application
from shoal.fleet.admin.definitions import definitions
from shoal.sharding.buckets import bucket_of
from tests.chart import TOPOLOGY_CRD
from tests.waiting import eventually

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_published_vectors_agree_with_the_published_formula_and_the_code():
    def as_documented(key):
        p = 2147483647
        w = [
            int.from_bytes(hashlib.sha256(f"shoal/{i}".encode()).digest()[:4]) % (p - 1) + 1
            for i in range(64)
        ]
        h = sum((ord(c) - 30 if 32 <= ord(c) <= 126 else 1) * w[i % 64] for i, c in enumerate(key)) % p
        h = (h * h + 1103515245) % p
        return (h * h + 12345) % p % 256

    vectors = re.findall(
        r"^\| `([^`]*/[^`]+)` \| (\d+) \|$", (ROOT / "docs/internals/protocol.md").read_text(), re.MULTILINE
    )
    assert len(vectors) == 7
    for key, bucket in vectors:
        assert as_documented(key) == bucket_of(key) == int(bucket)


def test_first_example_works(bare_world):
    world = bare_world.install("Site")
    source = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    world.file.write_text(source.replace("example.com", world.group))
    world.start()
    world.create("hello", "Site", title="Hello")
    eventually(
        lambda: world.api.get(f"sites.{world.group}", "hello").get("status") == {"observedGeneration": 1}
    )
    assert world.api.get("configmaps", "hello")["data"] == {"title": "Hello"}


def commands(command=None, words=("shoal",)):
    """Each command of the program, by its words."""
    command = command or get_command(application())
    if not getattr(command, "commands", None):
        return {" ".join(words): command}
    return {
        k: v for name, each in command.commands.items() for k, v in commands(each, (*words, name)).items()
    }


def flags(parameter):
    return {*parameter.opts, *parameter.secondary_opts}


def test_the_reference_names_every_command_every_public_name_and_every_kind():
    text = (ROOT / "docs/reference/index.md").read_text()
    kinds = {
        crd["spec"]["names"]["kind"] for crd in [*definitions(), yaml.safe_load(TOPOLOGY_CRD.read_text())]
    }
    assert [name for name in [*commands(), *shoal.__all__, *kinds] if f"`{name}`" not in text] == []


def test_every_command_line_in_the_manual_has_real_flags():
    known, checked = commands(), 0
    for page in PAGES:
        for block in re.findall(r"```(?:sh|console|)\n(.*?)```", page.read_text(), re.DOTALL):
            for line in re.findall(
                r"(?:^|\$ |\| )(shoal [a-z][^\n#|>]*)", block.replace("\\\n", ""), re.MULTILINE
            ):
                (name,) = [name for name in known if f"{line} ".startswith(f"{name} ")] or [None]
                assert name, f"{page.name}: {line}"
                used = set(re.findall(r" (--?[a-zA-Z][\w-]*)", line.partition(" -- ")[0]))
                assert used <= set().union(*map(flags, known[name].params)), f"{page.name}: {line}"
                checked += 1
    assert checked > 40
