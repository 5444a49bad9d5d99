"""Follows a page of the manual from top to bottom, as a reader would. CONTRIBUTING.md has the conventions."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from shoal.process.tether import spawn
from shoal.sandbox.binaries import binary
from tests.waiting import eventually

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_FILE = re.compile(r"# ([\w/-]+\.\w+|Dockerfile)(, continued)?\n")
# The next block sees what this one exported.
_KEEP_EXPORTS = "trap 'env -0 > \"$READER_EXPORTS\"' EXIT\n"


@dataclass
class Block:
    mark: str
    language: str
    body: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall((DOCS / page).read_text())]


def shows(output, expected):
    """Whether each expected line is there. `...` stands for anything, and spacing does not count."""
    lines = [" ".join(line.split()) for line in output.splitlines()]
    for line in filter(None, (" ".join(line.split()) for line in expected.splitlines())):
        pattern = re.escape(line).replace(r"\.\.\.", ".*")
        assert any(re.fullmatch(pattern, each) for each in lines), f"no line {line!r} in:\n{output}"
    return True


class Reader(ExitStack):
    """A terminal in `directory`. Leaving it fails if a command of the page has not been run.

    `replace` swaps the page's text for the test's, such as a fixed port for a free one.
    """

    def __init__(self, page, directory, env=None, replace=None):
        super().__init__()
        self.directory = Path(directory)
        self.replace = replace or {}
        self.left = [each for each in blocks(page) if each.mark != "not run"]
        self.running = []
        programs = [str(Path(sys.executable).parent), str(binary("kubectl").parent), os.environ["PATH"]]
        self.env = os.environ | {
            "PATH": os.pathsep.join(programs),
            "KUBECONFIG": str(self.directory / "kubeconfig"),
            "KUBECACHEDIR": str(self.directory / ".kube"),
            "READER_EXPORTS": str(self.directory / ".exports"),
        }
        self.env |= {name: str(value) for name, value in (env or {}).items()}

    def __exit__(self, kind, *details):
        super().__exit__(kind, *details)
        assert kind or not [each.body for each in self.left if each.language == "sh"]

    def follow(self, until=None, seconds=120):
        """Take the page's blocks in order, and stop before the one that contains `until`."""
        assert until is None or any(until in each.body for each in self.left), until
        while self.left and (until is None or until not in self.left[0].body):
            block = self.left.pop(0)
            body = self._replaced(block.body)
            if block.language == "sh":
                self._enter(body, block.mark, seconds)
            elif file := _FILE.match(body):
                path = self.directory / file[1]
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("a" if file[2] else "w") as opened:
                    opened.write(body)

    def run(self, script, code=0):
        """Run a script in the reader's terminal, and return all that it printed."""
        command = ["bash", "-eo", "pipefail", "-c", _KEEP_EXPORTS + script]
        result = subprocess.run(command, **self._terminal(subprocess.PIPE), text=True, check=False)
        assert result.returncode == code, f"{script}\n{result.stdout}"
        exported = Path(self.env["READER_EXPORTS"]).read_text().split("\0")
        self.env = dict(each.split("=", 1) for each in exported if each)
        return result.stdout

    def _enter(self, script, mark, seconds):
        printed = (
            self._replaced(self.left.pop(0).body) if self.left[:1] and self.left[0].language == "text" else ""
        )
        code = int(mark.removeprefix("exit ")) if mark.startswith("exit ") else 0
        if mark == "keeps running":
            log = self.directory / f"terminal-{len(self.running)}.log"
            terminal = self._terminal(self.enter_context(log.open("w")))
            process = self.enter_context(spawn(["bash", "-c", script], **terminal))
            self.running.append(process)
            assert printed, f"show the line by which a reader knows that it has started: {script}"
            eventually(lambda: shows(log.read_text(), printed), max(seconds, 180))
        elif printed:
            eventually(lambda: shows(self.run(script, code), printed), seconds, interval=1)
        else:
            self.run(script, code)

    def _terminal(self, output):
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        return {"cwd": self.directory, "env": self.env, **streams}

    def _replaced(self, text):
        for old, new in self.replace.items():
            text = text.replace(old, str(new))
        return text
