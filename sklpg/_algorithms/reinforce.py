from typing import Literal

import numpy as np

from .._base.action_noise import ActionLearner, ActionSpaceSearch, collect_episodes
from .._experience import Batch
from .._maths import Adam, backtrack, leave_one_out_mean, sum_ahead
from .._parameters import AutoCount, Positive, Steps
from .._policies import Distribution, Policy
from .._training import Forms, Parameter, State
from .._utils import Array, check_matrix
from ..critics._values import Baseline

Pair = tuple[Array, Array]


class RewardToGo(ActionLearner):
    """Credits each action with the rewards after it."""

    n_episodes = Parameter(auto=lambda self: self.affordable(150, 2, 32))
    baseline_kind = Parameter("baseline")
    adam, baseline = State(Adam()), State(Baseline())

    def collect(self) -> Batch:
        return collect_episodes(self, self.n_episodes, self.actor())

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        rate = self.decayed(self.step_size)
        step = self.adam.step(self.gradient(pi, batch), rate) * self.step_scale()
        if not self.published:  # Adam moves all weights alike, which adds up over many features
            step = backtrack(step, lambda x: pi.kl(pi.at(pi.theta + x)) <= rate / 2, 30)
        policy.theta += step

    def gradient(self, pi: Distribution, batch: Batch) -> Array:
        discounts = self.gamma**batch.t
        rewards = discounts * batch.rewards
        if self.baseline_kind == "optimal":
            return _with_optimal_baseline(*self.scores_and_payoffs(pi, batch, rewards))
        to_go = sum_ahead(rewards, 1.0, batch.ends)
        if self.baseline_kind == "value":
            inputs = np.column_stack([batch.obs, batch.t])  # the time left matters to a return
            to_go -= discounts * self.baseline.predict(inputs)
            self.baseline.fit(inputs, sum_ahead(batch.rewards, self.gamma, batch.ends), self.rng)
        return pi.gradient(batch.actions, self.credit(batch, to_go) / len(batch.starts))

    def credit(self, batch: Batch, to_go: Array) -> Array:
        return to_go

    def scores_and_payoffs(self, pi: Distribution, batch: Batch, rewards: Array) -> Pair:
        return _scores(pi, batch), batch.padded(sum_ahead(rewards, 1.0, batch.ends)[:, None])


class GPOMDP(RewardToGo):
    """Credits each reward to the actions before it."""

    def unused(self) -> dict[str, str]:
        reason = "unless baseline='optimal': the gradient is that of 'reward_to_go'"
        return super().unused() | ({} if self.baseline_kind == "optimal" else {"form": reason})

    def scores_and_payoffs(self, pi: Distribution, batch: Batch, rewards: Array) -> Pair:
        return _scores(pi, batch).cumsum(axis=1), batch.padded(rewards[:, None])


class WholeReturn(RewardToGo):
    """Credits every action with the return of its episode."""

    def credit(self, batch: Batch, to_go: Array) -> Array:
        return np.repeat(to_go[batch.starts], batch.lengths)

    def scores_and_payoffs(self, pi: Distribution, batch: Batch, rewards: Array) -> Pair:
        scores = pi.episode_scores(batch.actions, np.ones(len(batch)), batch.segments)
        return scores, sum_ahead(rewards, 1.0, batch.ends)[batch.starts, None]


def _scores(pi: Distribution, batch: Batch) -> Array:
    n_steps = len(batch.starts) * batch.lengths.max()
    check_matrix("the scores", n_steps, len(pi.theta), "Use baseline='value'.")
    return batch.padded(pi.scores(batch.actions))


def _with_optimal_baseline(scores: Array, payoffs: Array) -> Array:
    """``scores * (payoffs - b)``, averaged over episodes and summed over any time axis."""
    terms = scores * (payoffs - leave_one_out_mean(payoffs, scores**2))
    return terms.reshape(-1, scores.shape[-1]).sum(axis=0) / len(scores)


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
    n_episodes : int or "auto"
        Episodes per update. ``"auto"`` is 32, or fewer on a :ref:`small budget <budgets>`.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - The scaling of a Gaussian mean's step by its deviation.
    - The line search that holds a step's KL divergence to half of ``step_size``.

    Even then, the step is Adam's, where the paper has a constant rate.
    ``form="episodic", baseline=None`` gives the plainest gradient of the paper.

    References
    ----------
    - Williams (1992). Simple statistical gradient-following algorithms for connectionist
      reinforcement learning. Machine Learning 8.
    - Baxter and Bartlett (2001). Infinite-horizon policy-gradient estimation. Journal of Artificial
      Intelligence Research 15.
    - Peters and Schaal (2006). Policy gradient methods for robotics. IROS.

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
    n_episodes: AutoCount = "auto"

    _learner = Forms("form", reward_to_go=RewardToGo, gpomdp=GPOMDP, episodic=WholeReturn)
