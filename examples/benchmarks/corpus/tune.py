"""Tune the reference controllers, measure them and write ``references.json``.

Run ``python -m corpus.tune`` in ``examples/benchmarks``. It does the tasks that have no reference.
"""

import argparse
import json
import warnings
from fnmatch import fnmatch
from time import process_time

from . import REFERENCES, SOURCES
from .entry import Nothing


def measure(source, entry, settings):
    """Run the reference and doing nothing on the fixed episodes."""
    env = entry.make_env()
    best = float(entry.fixed_returns(entry.controller(env, settings)).mean())
    nothing = float(entry.fixed_returns(Nothing(env.action_space)).mean())
    found = {"best": best, "nothing": nothing, "threshold": source.threshold(best, nothing)}
    if entry.optimal:
        found["optimal"] = float(entry.fixed_returns(entry.optimal(env)).mean())
    return found | {"settings": settings}


def write(references):
    """Write one task to a line, so that a diff shows which have changed."""
    lines = [f"  {json.dumps(name)}: {json.dumps(x)}" for name, x in sorted(references.items())]
    REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("again", nargs="*", help="patterns of tasks to do again, such as 'pcgym/*'")
    parser.add_argument("--keep", action="store_true", help="measure with the stored settings")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    entries = {f"{s.PACKAGE}/{entry.name}": (s, entry) for s in SOURCES for entry in s.ENTRIES}
    stored = json.loads(REFERENCES.read_text()) if REFERENCES.exists() else {}
    stored = {name: x for name, x in stored.items() if name in entries}
    for name, (source, entry) in entries.items():
        if name in stored and not any(fnmatch(name, x) for x in arguments.again):
            continue
        began, keep = process_time(), arguments.keep and name in stored
        settings = stored[name]["settings"] if keep else entry.tune(entry)
        found = stored[name] = measure(source, entry, settings)
        write(stored)
        figures = ", ".join(f"{x} {found[x]:.5g}" for x in ("best", "nothing", "threshold"))
        verdict = "" if found["nothing"] < found["threshold"] else " DOING NOTHING SOLVES IT"
        print(f"{name}: {figures} ({process_time() - began:.0f} s){verdict}", flush=True)
    write(stored)


if __name__ == "__main__":
    main()
