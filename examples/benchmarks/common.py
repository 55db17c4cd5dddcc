"""What the benchmarks share."""

import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from joblib import Memory

THRESHOLDS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "Pendulum-v1": -200,
    "MountainCarContinuous-v0": 90,
    "MountainCar-v0": -110,
    "InvertedPendulum-v5": 950,
    "InvertedDoublePendulum-v5": 9100,
    "LunarLander-v3": 200,
    "Swimmer-v5": 300,
    "Hopper-v5": 2000,
}
DOC = Path(__file__).resolve().parents[2] / "doc"
PAGE = DOC / "benchmarks.md"
# A function with this decorator keeps its results on disk, whichever sklpg is in use.
cached = Memory(Path.home() / ".cache" / "sklpg", verbose=0).cache


def read(path):
    """Return the rows of a file of JSON lines, without any that an interrupted run cut short."""
    rows = []
    for line in path.read_text().splitlines() if path.exists() else []:
        with suppress(json.JSONDecodeError):
            rows.append(json.loads(line))
    return rows


def current_commit():
    command = ["git", "rev-parse", "--short", "HEAD"]
    try:
        return subprocess.check_output(command, cwd=DOC, text=True).strip()
    except (OSError, subprocess.CalledProcessError):  # no git, or not a clone
        return "unknown"


def replace_table(name, text):
    """Put ``text`` between the lines ``<!-- table: name -->`` and ``<!-- end -->``."""
    start, end = f"<!-- table: {name} -->", "<!-- end -->"
    # Stopping at any other table's marker keeps a missing end from erasing that table.
    block = re.compile(f"^{re.escape(start)}$(?:(?!<!-- table:).)*?^{end}$", re.M | re.S)
    old = PAGE.read_text(encoding="utf-8")
    if not (found := block.search(old)):
        raise ValueError(f"{PAGE} lacks the line {start} followed by the line {end}.")
    new = f"{old[: found.start()]}{start}\n\n{text}\n{end}{old[found.end() :]}"
    PAGE.write_text(new, encoding="utf-8")


def report(name, header, rows, save=True):
    """Print a table and, if ``save`` is true, replace the table of that name in the manual."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
    packages = ", ".join(f"{p} {version(p)}" for p in ("numpy", "gymnasium"))
    machine = f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    text = f"{table}\n\nMeasured on {machine}, {packages}, at commit {current_commit()}.\n"
    print(text, flush=True)
    if save:
        replace_table(name, text)
