"""What every layer uses: size limits, seeding, threads, warnings and optional imports."""

import sys
import warnings
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from threadpoolctl import ThreadpoolController

from ._parameters import SEED

Array = NDArray[Any]


_LIMITS = {
    "features": 20_000,
    "weights": 1_000_000,
    "unknowns": 4096,  # of LSTD, whose matrix has no structure to exploit
    "numbers": 250_000_000,  # in one array: 2 GB
}


def check_size(what: str, size: int, kind: str, advice: str) -> None:
    if size > _LIMITS[kind]:
        raise ValueError(f"{what} is {size:,}, above the limit of {_LIMITS[kind]:,}. {advice}")


def check_matrix(what: str, rows: int, columns: int, advice: str) -> None:
    size = int(rows) * int(columns)
    check_size(f"The size of {what} ({rows:,} x {columns:,})", size, "numbers", advice)


def check_batch(n_steps: int, n_features: int) -> None:
    advice = "Use fewer features, or a smaller batch."
    check_matrix("a batch's features", n_steps, n_features, advice)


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


_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def one_thread() -> AbstractContextManager[Any]:
    """Our matrices are small, and results must not depend on the core count."""
    return _controller().limit(limits=1)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, and point at the user's own line."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "sklpg":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require(module: str, extra: str) -> Any:
    """Import a module that only an extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f'This needs {package}. In your clone of sklpg, run: pip install ".[{extra}]" '
            f"(or anywhere: pip install {package})"
        ) from error
