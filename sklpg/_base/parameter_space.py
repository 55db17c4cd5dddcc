"""Bases of the methods that explore with noise in their parameters."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._limits import check_matrix
from .._parameters import Flag, Fraction, OptionalCount, Positive, Steps
from .._policies import Policy
from .._sampling import Sampler
from .._seeding import draw_seeds
from .._typing import Array
from .estimator import Diagnostics, PolicySearch
from .objective import Objective


@dataclass(kw_only=True, eq=False, repr=False)
class ParameterSpaceSearch(PolicySearch):
    """Base of the methods that see only the returns of deterministic policies.

    Parameters
    ----------
    radius : float
        The first size of the noise in the weights. These act on whitened features, and an output
        of 1 is half the action range.
    adapt_radius : bool
        Widen the search while the perturbed policies do as well as the current one, ties
        included, and narrow it when nearly all do worse.
    use_ranks : bool
        Replace a population's returns by their ranks, so that one unstable policy cannot decide
        the step.
    n_episodes : int or None
        Episodes per policy and environment. By default one, or enough for 32 steps if all are
        shorter. Raise it if the environment is very noisy.
    gamma : float
        The discount in the returns that are compared.
    """

    total_steps: Steps = 1_000_000
    radius: Positive = 0.5
    adapt_radius: Flag = True
    use_ranks: Flag = True
    n_episodes: OptionalCount = None
    gamma: Fraction = 1.0

    _survey_steps: ClassVar = 1024

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        self._radius: Any = self.radius
        self._longest = 0  # of the episodes so far

    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics:
        seeds = self._scenarios(sampler)
        f = Objective(policy, sampler, seeds, self.gamma, self.use_ranks, self.adapt_radius)
        diagnostics = self._update(policy, f) or {}
        self._longest = max(self._longest, f.longest)
        if self.adapt_radius:
            self._radius = np.clip(self._radius * self._widening(f), 1e-6, max(2.0, self.radius))
        if policy.adapts and f.n_steps:
            policy.follow(*f.moments(), rate=0.2)
        return {"radius": float(np.mean(self._radius)), **diagnostics}

    @abstractmethod
    def _update(self, policy: Policy, f: Objective) -> Diagnostics | None:
        """Change ``policy.theta``, from the returns that ``f`` gives."""

    def _scenarios(self, sampler: Sampler) -> Array:
        return draw_seeds(self._rng, self._episodes_each() * len(sampler.runners))

    def _episodes_each(self) -> int:
        # Judged on a few states, a wild policy often wins, and the search would widen for ever.
        return self.n_episodes or -(-32 // (self._longest or 32))

    def _widening(self, f: Objective) -> float:
        """The factor for the radius: a success rule, as in evolution strategies."""
        if np.isnan(f.success_rate):
            return 1.0
        return float(np.exp(f.success_rate - 0.25))

    def _normal(self, n_rows: int, policy: Policy) -> Array:
        self._check_population(n_rows, policy)
        return self._rng.standard_normal((n_rows, policy.weights.size))

    def _check_population(self, n_rows: int, policy: Policy) -> None:
        advice = "Use fewer features, or a method with a smaller population, such as ARS."
        n_lanes = 2 * n_rows * self._episodes_each()
        check_matrix("the population", n_lanes, policy.weights.size, advice)


@dataclass(kw_only=True, eq=False, repr=False)
class GradientSearch(ParameterSpaceSearch):
    """Base of the methods that estimate a gradient from differences of returns."""

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        self._gradient_size = 0.0

    def _ascend(self, policy: Policy, gradient: Array) -> None:
        """Take a step of at most ``step_size`` radii in each weight, in any units of reward."""
        size = float(np.abs(gradient).max())
        # The memory keeps a small gradient a small step, and is short enough to forget an outlier.
        self._gradient_size = max(size, min(0.8 * self._gradient_size, 4 * size))
        if size:
            gain = self._decayed(self.step_size) * self._radius / self._gradient_size
            policy.theta += gain * gradient
