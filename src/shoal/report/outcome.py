"""What a command of several steps tells the operator: where things stand, and what to do next."""

import msgspec

from shoal.report.text import printable, wrap


class Step(msgspec.Struct):
    text: str
    commands: list[str] = []


class Outcome(msgspec.Struct, rename="camel", omit_defaults=True):
    phase: str
    summary: str
    counts: dict[str, int] = {}
    steps: list[Step] = []
    notes: list[str] = []

    def text(self) -> str:
        parts = self.opening()
        for number, step in enumerate(self.steps, 1):
            commands = "".join(f"\n     {printable(command)}" for command in step.commands)
            parts.append(wrap(step.text, f"{number}. ") + commands)
        return "\n\n".join([*parts, *map(wrap, self.notes)])

    def opening(self) -> list[str]:
        """The paragraphs before the steps."""
        return [wrap(self.summary)]
