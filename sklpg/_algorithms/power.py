from typing import Literal

import numpy as np

from .._base import Objective, ParameterLearner, ParameterSpaceSearch
from .._base.parameter_noise import default_radius
from .._maths import ridge, sum_ahead
from .._maths.reweighting import exponential_weights
from .._parameters import Count, Positive
from .._policies import JitteredActor, Policy
from .._training import Diagnostics, Forms, Learner, Parameter, State, TaskTags
from .._utils import Array, draw_seeds


class EpisodicPoWER(ParameterLearner):
    population_size, n_best = Parameter(), Parameter()
    kept = State(lambda self: np.empty((0, self.policy.weights.size)))
    kept_returns = State(np.empty(0))

    def update(self, policy: Policy, f: Objective) -> None:
        noise = np.vstack([self.radius * self.normal(self.population_size), self.kept])
        # Running the kept ones again stops a lucky one from lasting. Old ranks mean nothing.
        known = self.kept_returns if self.published and not self.use_ranks else []
        returns = np.append(f(policy.theta + noise[: len(noise) - len(known)]), known)
        if np.ptp(returns):
            best = np.argsort(-returns, kind="stable")[: self.n_best]
            step = _weights(self, returns[best]) @ noise[best]
            policy.theta += step
            self.kept, self.kept_returns = noise[best] - step, returns[best]


class StepPoWER(Learner):
    tags = TaskTags(actions="Box", instead="form='episodic', or RWR(form='step')")
    survey_steps = 1024
    population_size, n_best, gamma = Parameter(), Parameter(), Parameter()
    radius = Parameter(auto=default_radius)

    def iterate(self) -> Diagnostics:
        policy, envs = self.policy, self.experience
        envs.check_memory(self.population_size * envs.horizon, len(policy.mean))
        radius, seeds = self.decayed(self.radius), draw_seeds(self.rng, self.population_size)
        # With one start for all, the best rollouts are the best explored and not the luckiest.
        seeds = seeds if self.published else np.repeat(seeds[:1], len(seeds))
        batch = envs.episodes(JitteredActor(policy, radius), seeds, record=True).batch
        to_go = sum_ahead(batch.rewards, self.gamma, batch.ends)
        best = np.argsort(-to_go[batch.starts], kind="stable")[: self.n_best]
        rows = np.repeat(np.isin(np.arange(len(seeds)), best), batch.lengths)
        phi = policy.phi(batch.obs[rows])
        noise = (
            batch.actions[rows] - policy.actor().outputs(batch.obs[rows])
        ) / policy.actions.scale
        weights = _weights(self, to_go[rows])
        policy.theta += power_step(phi, noise, weights, 1e-6).ravel()
        policy.phi(batch.obs, adapt=True)
        return {"radius": radius}


def _weights(learner: Learner, returns: Array) -> Array:
    if learner.published and returns.min() >= 0 and returns.any():
        return returns / returns.sum()
    return exponential_weights(returns, learner.step_size)


def power_step(phi: Array, action_noise: Array, returns: Array, alpha: float) -> Array:
    """``inv(sum G M) sum G M eps`` with ``M = phi phi' / |phi|**2``, as weighted least squares."""
    weights = returns / (phi * phi).sum(axis=1)
    root = np.sqrt(weights / weights.mean())[:, None]
    return ridge(root * phi, root * action_noise, alpha).T


class PoWER(ParameterSpaceSearch):
    """Policy learning by weighting exploration with the returns (Kober and Peters, 2009).

    Each update runs episodes (rollouts) with randomly perturbed weights. It then moves the weights
    by the mean perturbation of the best rollouts, weighted by their returns. The method needs
    non-negative returns, so by default it uses ``exp(beta * return)`` in their place.

    Parameters
    ----------
    step_size : float
        Sets the inverse temperature ``beta``, which is ``step_size`` divided by the range of the
        returns. A larger value gives more weight to the very best rollouts.
    form : {"auto", "episodic", "step"}
        ``"episodic"`` perturbs the weights once per episode, and ``"step"`` at every step.
        ``"step"`` needs ``Box`` actions, and its radius decays to a tenth by the end of the budget.
        ``"auto"`` is ``"episodic"``, or ``"step"`` with ``published=True``.
    population_size : int
        New rollouts per update.
    n_best : int
        The number of best rollouts that an update uses. The episodic form also keeps them for the
        next update.

    Notes
    -----
    ``published=True`` selects the paper's algorithm, ``form="step"``. For actions other than
    ``Box``, also pass ``form="episodic"``. ``published=True`` turns off the
    :doc:`additions shared by the estimators </algorithms/index>`, and also the following:

    - The exponential. Rollouts are then weighted by their returns themselves, and ``step_size``
      matters only in an update in which a return is negative.
    - In the step form, starting all rollouts from the same state, and the decay of the radius.
    - In the episodic form, ranking the returns (``use_ranks``), adapting the radius
      (``adapt_radius``), and running the kept rollouts again.

    Even with ``published=True``, the step form keeps no rollouts between updates. Neither form
    learns the variance of its noise.

    References
    ----------
    - Kober and Peters (2009). Policy search for motor primitives in robotics. NIPS.

    Examples
    --------
    >>> from sklpg import PoWER
    >>> PoWER(target_return=475, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 2.0
    form: Literal["auto", "episodic", "step"] = "auto"
    population_size: Count = 24
    n_best: Count = 8

    _learner = Forms("form", episodic=EpisodicPoWER, step=StepPoWER)
