"""All seeding: generators from ``random_state``, and seeds for episodes and for clones."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from ._parameters import SEED


def make_rng(random_state: Any, *mix_in: int) -> np.random.Generator:
    """A generator of our own from any `random_state`, and further seeds to mix in."""
    SEED.check("random_state", random_state)
    if random_state is None:
        return np.random.default_rng()
    if not isinstance(random_state, Integral):
        random_state = int.from_bytes(random_state.bytes(8), "little")
    return np.random.default_rng([int(random_state), len(mix_in), *mix_in])


def draw_seeds(rng: np.random.Generator, n: int) -> np.ndarray:
    """Seeds for `n` episodes. They are consecutive, so they cycle through a list of tasks."""
    return rng.integers(2**30) + np.arange(n)


def seeded_clone(estimator: Any, rng: np.random.Generator) -> Any:
    """Clone an estimator, and seed every `random_state=None` in it."""
    estimator = clone(estimator)
    unseeded = [
        name
        for name, value in sorted(estimator.get_params().items())
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return estimator.set_params(**{name: int(rng.integers(2**31)) for name in unseeded})
