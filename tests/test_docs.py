"""What the docs publish agrees with the code. `make docs` checks their links."""

import hashlib
import re
from pathlib import Path

import pytest
from typer.main import get_command

from shoal.cli.main import application
from shoal.sharding.buckets import bucket_of
from tests.manual.reader import DOCS, blocks
from tests.waiting import eventually

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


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


def test_every_command_line_in_the_manual_has_real_flags():
    known, checked = commands(), 0
    for page in PAGES:
        for block in (each.body for each in blocks(page) if each.language in ("sh", "bash")):
            for line in re.findall(
                r"(?:^|\$ |\| )(shoal [a-z][^\n#|>]*)", block.replace("\\\n", ""), re.MULTILINE
            ):
                (name,) = [name for name in known if f"{line} ".startswith(f"{name} ")] or [None]
                assert name, f"{page.name}: {line}"
                used = set(re.findall(r" (--?[a-zA-Z][\w-]*)", line.partition(" -- ")[0]))
                assert used <= set().union(*map(flags, known[name].params)), f"{page.name}: {line}"
                checked += 1
    assert checked > 40


TASKS = sorted(
    str(page.relative_to(DOCS)) for each in ("start", "guides") for page in DOCS.glob(f"{each}/*.md")
)


@pytest.mark.parametrize("page", TASKS)
def test_no_command_of_a_start_page_or_guide_escapes_the_tests(page):
    found = blocks(page)
    tests = "".join(file.read_text() for file in ROOT.glob("tests/manual/test_*.py"))
    if any(block.language == "sh" for block in found):
        assert re.search(rf'Reader\(\s*"{page}"', tests)
    for block in found:
        assert block.language not in ("", "console", "shell")
        assert block.language != "bash" or block.body.startswith("# "), "only a script's file is `bash`"
        if block.mark == "not run":
            assert all(line.startswith(("docker ", "pip wheel ")) for line in block.body.splitlines())
