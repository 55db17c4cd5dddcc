"""Control tasks that other people wrote, each with a reference controller.

``requirements.txt`` says how to install their packages, which are imported only when an environment
is made. ``references.json`` holds the references, and ``python -m corpus.tune`` writes it.
"""

import json
import random
from collections import Counter
from functools import cache, partial
from pathlib import Path

from task import Reference, Task

from . import driving, inventory, linear, motors, processes

SOURCES = motors, linear, processes, driving, inventory
REFERENCES = Path(__file__).with_name("references.json")
TOTAL_STEPS = 10_000
_SEED_OF_THE_DRAW = 0


def tuning() -> list[Task]:
    """List the tasks that may be run at any time, and that may shape the method."""
    return _tasks(aside=False)


def set_aside() -> list[Task]:
    """List the tasks that only judge a finished method. Never tune on these."""
    return _tasks(aside=True)


def entries():
    """Return every `Entry`, by its full name."""
    return {f"{source.PACKAGE}/{x.name}": x for source in SOURCES for x in source.ENTRIES}


def families_set_aside(source):
    """Draw the families that make up about a third of a package's tasks.

    The families are taken in a random order, and each is set aside if that brings the count nearer
    to a third. Those on which sklpg was run before the corpus existed are not in the draw. Adding
    or removing a task can change the outcome, and so bring a family that was tuned on into it.
    """
    sizes = Counter(entry.family for entry in source.ENTRIES)
    rng = random.Random(f"{_SEED_OF_THE_DRAW} {source.PACKAGE}")
    lots = {family: rng.random() for family in sorted(sizes.keys() - source.KNOWN_FAMILIES)}
    chosen, missing = set(), len(source.ENTRIES) / 3
    for family in sorted(lots, key=lots.get):
        if abs(missing - sizes[family]) < abs(missing):
            chosen.add(family)
            missing -= sizes[family]
    return chosen


def _tasks(aside):
    return [
        _task(f"{source.PACKAGE}/{entry.name}", entry)
        for source in SOURCES
        for entry in source.ENTRIES
        if (entry.family in families_set_aside(source)) == aside
    ]


def _task(name, entry):
    returns, reference = partial(_returns, entry), partial(reference_of, name)
    details = entry.lengthened and partial(_in_service, name, entry)
    return Task(name, entry.make_env, TOTAL_STEPS, returns, reference, details=details)


def _in_service(name, entry, policy, returns):
    """These runs are slow, so only a policy that solves its task gets them."""
    from service import LONG, lasts

    is_solved = returns.mean() >= reference_of(name).threshold
    return lasts(policy, *entry.lengthened(LONG)) if is_solved else {}


def _returns(entry, policy):
    from sklpg import Controller

    return entry.fixed_returns(Controller(policy))


@cache
def reference_of(name):
    stored = json.loads(REFERENCES.read_text())[name]
    return Reference(stored["best"], stored["nothing"], stored["threshold"])
