"""A policy under test."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .._experience import Results
from .._storage import stored


@stored("forecast")
@dataclass
class Forecast:
    """What a model expects of a policy, corrected by what it got wrong about its real episodes."""

    mean: float
    cost: float
    error: float  # their mean return, less what it expected of them
    radius: float = math.inf  # of the mean's 95% interval, where the model's error is known
    length: float = math.nan  # of an episode
    spread: float = math.nan  # of the returns, over their mean gap to the best that there could be


@stored("candidate")
@dataclass(eq=False)
class Candidate:
    """A policy, and the real episodes that it has run without noise."""

    policy: Any  # a Policy inside a named estimator's fit, and a fitted estimator in a record
    origin: Any = None  # the update or the proposer that it came from
    start: Literal["", "given", "nothing"] = ""  # whether it is what the fit must not fall below
    complexity: int = 0  # one each for features and memory, and two for earlier actions
    from_a_model: bool = False  # only then does the model know the states that it visits
    results: Results = field(default_factory=Results.none)
    n_choosing: int = 0  # of its episodes, the first ones, which it was picked on
    attempt: int = 0  # it was the fit's n-th policy to be held against the target
    forecast: Forecast | None = None
    diverges: bool | None = None  # on a model, long after an episode's end; None until that is run
    settles: bool = False  # whether it was designed to remove a steady error after an episode's end

    @property
    def episodes(self) -> Results:
        """Those that ran to their end."""
        return self.results if self.results.whole.all() else self.results[self.results.whole]

    @property
    def fresh(self) -> Results:
        """The whole episodes since it was picked. Only these cannot flatter it."""
        later = self.results[self.n_choosing :]
        return later[later.whole]

    @property
    def mean(self) -> float:
        returns = self.episodes.returns
        return float(returns.mean()) if len(returns) else math.nan

    def pick(self) -> None:
        """Note that it was picked on the episodes so far."""
        self.n_choosing = len(self.results)

    def n_repeats(self) -> int:
        """The number of its episodes if all were the same trajectory, and otherwise 0."""
        own = self.episodes
        differ = len(own) and (np.ptp(own.returns) or np.ptp(own.checksums))
        return 0 if differ else len(own)
