"""What every layer uses: size limits, seeding, threads, warnings and optional imports."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
    if (size := int(rows) * int(columns)) > _LIMITS["numbers"]:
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
    seeds = {name: int(rng.integers(2**31)) for name in unseeded}
    return estimator.set_params(**seeds) if seeds else estimator


_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds
_pools = cache(lambda api: _controller().select(user_api=api))


class _OneThread:
    """Our matrices are small, and results must not depend on the core count.

    BLAS's limit is the whole process's, so of fits that overlap, the last to end restores it.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limit.enter_context(_pools("blas").limit(limits=1))
        try:
            with _pools("openmp").limit(limits=1):  # which is each thread's own
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


one_thread = _OneThread()


def in_blocks(function: Callable[..., Array], width: int, *arrays: Array) -> Array:
    """Apply a function to a few rows at a time, where it makes ``width`` numbers for each."""
    n, size = len(arrays[0]), 1 + 2**22 // width
    blocks = [function(*(x[i : i + size] for x in arrays)) for i in range(0, n or 1, size)]
    return np.concatenate(blocks)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, and point at the user's own line."""
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "sklpg":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def asks_to_stop(answer: Any) -> bool:
    """Only True does, since a callback may return what it has saved or drawn."""
    return answer is True or answer is np.True_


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
