"""What the user sees of a race: its words, the calls of a callback, and the fitted attributes."""

import math
from time import perf_counter
from typing import Any

import numpy as np

from .._utils import asks_to_stop
from .judge import Finalist
from .settings import as_result


class Report:
    """Everything that a race writes to its AutoPolicy, or prints."""

    def __init__(self, auto: Any, callback: Any, began: float) -> None:
        self.auto, self.callback, self.began = auto, callback, began
        self.history: dict[str, list[float]] = {"steps": [], "seconds": [], "mean_return": []}
        self.best_return = math.nan
        self.warned = set[str]()  # the candidates' warnings that have been passed on

    def say(self, text: str) -> None:
        if self.auto.verbose:
            print(text, flush=True)

    def record(self, steps: int, mean_return: float) -> None:
        row = {"steps": steps, "seconds": perf_counter() - self.began, "mean_return": mean_return}
        for name, x in row.items():
            self.history[name].append(x)

    def show(self, estimator: Any, n_steps: int) -> bool:
        """Call the callback, with ``estimator`` standing for the fit. True stops the fit."""
        if not self.callback:
            return False
        auto = self.auto
        auto.best_estimator_, auto.n_steps_ = estimator, n_steps
        auto.best_return_ = self.best_return
        return asks_to_stop(self.callback(auto))

    def publish(self, best: Finalist, n_steps: int, leader: Any, entries: list[Any]) -> None:
        auto, self.best_return = self.auto, best.mean
        auto.best_estimator_ = as_result(best.estimator, auto)
        auto.best_return_, auto.n_steps_ = best.mean, n_steps
        auto.leaderboard_ = leaderboard(leader, entries)
        auto.history_ = {name: np.array(column) for name, column in self.history.items()}


def leaderboard(leader: Any, entries: list[Any]) -> dict[str, Any]:
    others = [x for x in entries if x is not leader]
    ranked = [leader, *sorted(others, key=lambda x: -np.nan_to_num(x.mean, nan=-np.inf))]
    return {
        "candidate": [x.name for x in ranked],
        "steps": np.array([x.steps for x in ranked]),
        "return": np.array([x.mean for x in ranked]),
    }
