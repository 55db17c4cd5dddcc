from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._base.estimator import Diagnostics
from .._base.objective import Objective
from .._base.parameter_space import ParameterSpaceSearch
from .._maths.linalg import ridge
from .._maths.returns import sum_ahead
from .._maths.reweighting import exponential_weights
from .._parameters import Count, Positive
from .._policies import Policy
from .._policies.population import JitteredActor
from .._sampling import Sampler
from .._seeding import draw_seeds
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
class PoWER(ParameterSpaceSearch):
    """Policy learning by weighting exploration with the returns (Kober and Peters, 2009).

    Moves the weights by the return-weighted mean of their noise, over the best rollouts. The
    method needs returns that are not negative, so they are exponentiated.

    Parameters
    ----------
    step_size : float
        The inverse temperature of that exponential, times the range of the returns.
    form : {"episodic", "step"}
        Draw the noise once per episode, or at each step. ``"step"`` needs ``Box`` actions, and
        shrinks its radius to a tenth over the budget.
    population_size : int
        New rollouts per update.
    n_best : int
        Rollouts that count. The episodic form keeps their weights for the next update, where it
        runs them again so that a lucky one does not last.

    Examples
    --------
    >>> from sklpg import PoWER
    >>> PoWER(target_return=500, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 2.0
    form: Literal["episodic", "step"] = "episodic"
    population_size: Count = 24
    n_best: Count = 8

    def _check_task(self, sampler: Sampler) -> None:
        if self.form == "step" and sampler.actions.groups:
            raise ValueError(
                f"PoWER(form='step') needs Box actions; got {sampler.actions.space}. Use "
                "form='episodic', or RWR(form='step')."
            )

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        self._kept = np.empty((0, policy.weights.size))

    def _update(self, policy: Policy, f: Objective) -> None:
        noise = np.vstack([self._radius * self._normal(self.population_size, policy), self._kept])
        returns = f(policy.theta + noise)
        if np.ptp(returns):
            best = np.argsort(-returns, kind="stable")[: self.n_best]
            step = exponential_weights(returns[best], self.step_size) @ noise[best]
            policy.theta += step
            self._kept = noise[best] - step

    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics:
        if self.form == "episodic":
            return super()._iterate(policy, sampler)
        sampler.check_memory(self.population_size * sampler.horizon, len(policy.mean))
        radius, seeds = self._decayed(self.radius), draw_seeds(self._rng, self.population_size)
        # With one start for all, the best rollouts are the best explored and not the luckiest.
        seeds = np.repeat(seeds[:1], len(seeds))
        batch = sampler.episodes(JitteredActor(policy, radius), seeds, record=True).batch
        to_go = sum_ahead(batch.rewards, self.gamma, batch.ends)
        best = np.argsort(-to_go[batch.starts], kind="stable")[: self.n_best]
        rows = np.repeat(np.isin(np.arange(len(seeds)), best), batch.lengths)
        phi = policy.phi(batch.obs[rows])
        noise = (
            batch.actions[rows] - policy.actor().outputs(batch.obs[rows])
        ) / policy.actions.scale
        weights = exponential_weights(to_go[rows], self.step_size)
        policy.theta += power_step(phi, noise, weights, 1e-6).ravel()
        policy.phi(batch.obs, adapt=True)
        return {"radius": radius}


def power_step(phi: Array, action_noise: Array, returns: Array, alpha: float) -> Array:
    """``inv(sum G M) sum G M eps`` with ``M = phi phi' / |phi|**2``, as weighted least squares."""
    weights = returns / (phi * phi).sum(axis=1)
    root = np.sqrt(weights / weights.mean())[:, None]
    return ridge(root * phi, root * action_noise, alpha).T
