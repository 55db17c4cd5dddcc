from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._base.action_space import ActionSpaceSearch, collect_episodes
from .._limits import check_matrix
from .._maths.returns import leave_one_out_mean, sum_ahead
from .._maths.steps import Adam
from .._parameters import Count, Positive, Steps
from .._policies import Distribution, Policy
from .._sampling import Batch, Sampler
from .._typing import Array
from ..critics._values import Baseline


@dataclass(kw_only=True, eq=False, repr=False)
class REINFORCE(ActionSpaceSearch):
    """The likelihood-ratio gradient of whole episodes (Williams, 1992).

    Makes the actions of good episodes more likely, with a step of Adam per batch. No baseline
    has seen the episode that it is subtracted from, so the gradient has no bias.

    Parameters
    ----------
    step_size : float
        Adam's learning rate. It falls to a tenth over the budget.
    form : {"reward_to_go", "gpomdp", "episodic"}
        Credit each action with the rewards after it; each reward to the actions before it
        (Baxter and Bartlett, 2001); or every action with the whole return. The first two differ
        only in where the optimal baseline goes.
    baseline : {"value", "optimal", None}
        What is subtracted to cut the variance: a fit to the previous batch's returns, or
        the least-variance constant for each parameter (Peters and Schaal, 2006).
    n_episodes : int
        Episodes per update.

    Examples
    --------
    >>> from sklpg import REINFORCE
    >>> REINFORCE(target_return=500, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.1
    total_steps: Steps = 1_000_000
    form: Literal["reward_to_go", "gpomdp", "episodic"] = "reward_to_go"
    baseline: Literal["value", "optimal", None] = "value"
    n_episodes: Count = 32

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        super()._start(policy, sampler)
        self._adam, self._baseline = Adam(), Baseline()

    def _collect(self, policy: Policy, sampler: Sampler) -> Batch:
        if self.baseline == "optimal" and self.form != "episodic":
            n_steps = self.n_episodes * sampler.horizon
            check_matrix("the scores", n_steps, len(policy.theta), "Use baseline='value'.")
        return collect_episodes(policy, sampler, self.n_episodes, self._rng)

    def _update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        step = self._adam.step(self._gradient(pi, batch), self._decayed(self.step_size))
        policy.theta += step * policy.step_scale()

    def _gradient(self, pi: Distribution, batch: Batch) -> Array:
        discounts, n_episodes = self.gamma**batch.t, len(batch.starts)
        rewards = discounts * batch.rewards
        to_go = sum_ahead(rewards, 1.0, batch.ends)
        if self.baseline == "optimal":
            if self.form == "episodic":
                scores = pi.episode_scores(batch.actions, np.ones(len(batch)), batch.segments)
                return _with_optimal_baseline(scores, to_go[batch.starts, None])
            scores = pi.scores(batch.actions)
            if self.form == "reward_to_go":
                return _with_optimal_baseline(batch.padded(scores), batch.padded(to_go[:, None]))
            scores_so_far = batch.padded(scores).cumsum(axis=1)
            return _with_optimal_baseline(scores_so_far, batch.padded(rewards[:, None]))
        if self.baseline == "value":
            returns = sum_ahead(batch.rewards, self.gamma, batch.ends)
            inputs = np.column_stack([batch.obs, batch.t])  # the time left matters to a return
            to_go -= discounts * self._baseline.predict(inputs)
            self._baseline.fit(inputs, returns, self._rng)
        if self.form == "episodic":
            to_go = np.repeat(to_go[batch.starts], batch.lengths)
        return pi.gradient(batch.actions, to_go / n_episodes)


def _with_optimal_baseline(scores: Array, payoffs: Array) -> Array:
    """``scores * (payoffs - b)``, averaged over episodes and summed over any time axis."""
    terms = scores * (payoffs - leave_one_out_mean(payoffs, scores**2))
    return terms.reshape(-1, scores.shape[-1]).sum(axis=0) / len(scores)
