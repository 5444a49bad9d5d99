"""The pages that name things in the source name what is there."""

import re
import subprocess
from pathlib import Path

import shoal
from shoal.doctor import moves, report
from tests.manual.reader import DOCS

SOURCE = Path(shoal.__file__).parent


def test_the_architecture_names_real_files_and_commits():
    text = (DOCS / "architecture.md").read_text()
    files, commits = re.findall(r"`([\w/]+\.py)`", text), re.findall(r"`([0-9a-f]{7})`", text)
    assert files and commits
    assert [file for file in files if not (SOURCE / file).is_file()] == []
    for commit in commits:
        subprocess.run(["git", "merge-base", "--is-ancestor", commit, "HEAD"], cwd=DOCS, check=True)


def test_the_reference_lists_every_finding():
    text = (DOCS / "reference/doctor.md").read_text()
    assert [kind for kind in (*report.KINDS, moves.KIND) if f"`{kind}`" not in text] == []
