"""A Dockerfile for an operator, which puts its code where the printed pods look for it."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

from shoal.runtime.api.location import Location, locate

_REQUIREMENTS = "requirements.txt"


def dockerfile_for(target: str, note: Callable[[str], None]) -> str:
    """The working directory is the build's context. The operator must have been loaded."""
    found = locate(target)
    lines = [
        f"FROM python:{sys.version_info.major}.{sys.version_info.minor}-slim",
        "# Fill this folder first: pip wheel --no-deps --wheel-dir wheels CHECKOUT-OR-GIT-URL-OF-SHOAL",
        "COPY wheels /wheels",
    ]
    install = "RUN pip install --no-cache-dir /wheels/*.whl"
    if Path(_REQUIREMENTS).is_file():
        lines.append(f"COPY {_REQUIREMENTS} /wheels/")
        install += f" -r /wheels/{_REQUIREMENTS}"
    else:
        note(
            f"if the operator imports other packages than Shoal, list them in {_REQUIREMENTS} and print this again"
        )
    lines += [install, "WORKDIR /app"]
    if found.root is None:
        note(f"{found.parts[0]} is installed, not in this folder: put its wheel in wheels/ too")
    for source, place in _sources(found).items():
        if source.is_relative_to(Path.cwd()):
            lines.append(
                f"COPY {json.dumps([str(source.relative_to(Path.cwd())), place], ensure_ascii=False)}"
            )
        else:
            note(
                f"{source} is outside this folder, so it is left out: print and build from a folder that has it"
            )
    lines += [
        "ENV PYTHONUNBUFFERED=1",
        "# A number, so that the kubelet can tell that it is not root.",
        "USER 65532:65532",
    ]
    return "\n".join(lines) + "\n"


def _sources(found: Location) -> dict[Path, str]:
    """What to copy, and its place in the image. Never the whole folder, which may hold a kubeconfig."""
    if found.root is None:
        return {}
    inside = found.package and Path.cwd().is_relative_to(found.package)
    root = found.package if found.package and inside else found.root
    # A handler may import a file beside it only when it runs, so those count whether or not they were loaded.
    tops = {file for file in root.glob("*.py") if inside or not found.package}
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    for file in {found.file, *(Path(file).resolve() for file in files if isinstance(file, str))}:
        if file.is_relative_to(root) and not {"site-packages", "shoal"} & set(
            file.relative_to(root).parts[:-1]
        ):
            tops.add(root / file.relative_to(root).parts[0])
    return {top: top.name for top in sorted(tops)}
