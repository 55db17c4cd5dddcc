"""Bases of the methods that explore with noise in their parameters."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.stats import rankdata

from .._limits import check_matrix
from .._parameters import Flag, Fraction, OptionalCount, Positive, Steps, draw_seeds
from .._policies import Policy
from .._policies.population import PopulationActor
from .._sampling import Sampler
from .._typing import Array
from .estimator import Diagnostics, PolicySearch


class Objective:
    """The returns of deterministic policies. All of them meet the same episodes.

    Attributes
    ----------
    success_rate : float
        In the latest call, the share of the population that did as well as the current policy.
    """

    def __init__(
        self,
        policy: Policy,
        sampler: Sampler,
        seeds: Array,
        gamma: float,
        ranked: bool = False,
        compared: bool = True,
    ) -> None:
        self._policy, self._sampler, self._seeds, self._gamma = policy, sampler, seeds, gamma
        self._compared = compared  # with the current policy, which costs its run
        self._sums, self._count = np.zeros((2, len(policy.mean))), 0
        self._ranked, self.success_rate, self.longest = ranked, np.nan, 0

    def __call__(self, thetas: Array) -> Array:
        """Compute the mean return for each row of ``thetas``, or its rank with ``use_ranks``."""
        if self._compared:
            own, returns = np.split(self.returns(np.vstack([self._policy.theta, thetas])), [1])
            self.success_rate = float(np.mean(returns >= own))
        else:
            returns = self.returns(thetas)
        return rankdata(returns) if self._ranked else returns

    def mirrored(self, theta: Array, offsets: Array) -> tuple[Array, Array]:
        """Compute the returns at ``theta + offsets`` and at ``theta - offsets``."""
        plus, minus = np.split(self(np.vstack([theta + offsets, theta - offsets])), 2)
        return plus, minus

    def returns(self, thetas: Array) -> Array:
        """Like a call, but with no run of the current policy to compare with."""
        n_seeds = len(self._seeds)
        actor = PopulationActor.of(self._policy, np.repeat(thetas, n_seeds, axis=0))
        outcome = self._sampler.episodes(
            actor, np.tile(self._seeds, len(thetas)), gamma=self._gamma
        )
        self._sums, self._count = np.sum(outcome.notes, axis=0), outcome.lengths.sum()
        self.longest = int(outcome.lengths.max())
        return outcome.discounted.reshape(-1, n_seeds).mean(axis=1)

    def repeats(self, thetas: Array) -> bool:
        """Tell whether two runs give the same returns and visit the same states."""
        first, second = (np.append(self.returns(thetas), self._sums) for _ in range(2))
        return bool(np.allclose(first, second, rtol=1e-9, atol=0))

    def _moments(self) -> tuple[Array, Array]:
        """Of the features in the latest call."""
        offset, square = self._sums / max(self._count, 1)
        variance = square - offset**2
        return self._policy.mean + offset, np.sqrt(np.where(variance > 1e-12 * square, variance, 0))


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
        if policy.adapts and f._count:
            policy.follow(*f._moments(), rate=0.2)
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
