from typing import Literal

import numpy as np

from .._base.action_noise import ActionSpaceSearch
from .._base.whole_episodes import EpisodeLearner
from .._experience import Batch
from .._maths import Adam, backtrack, leave_one_out_mean, sum_ahead
from .._parameters import AutoCount, AutoPositive, Steps
from .._policies import Distribution, Policy
from .._training import Forms, Parameter, State
from .._utils import Array, check_matrix
from ..critics._values import Baseline

Pair = tuple[Array, Array]
_STEP = 0.1
_BETAS = 0.5, 0.9  # short memories, since a gradient shrinks a thousandfold as the policy improves


def default_episodes(learner: EpisodeLearner) -> int:
    """Early gradients are plain to see, and late ones are mostly noise."""
    most = max(6, int(learner.episodes_so_far() / 75)) if learner.is_guided else 32
    return learner.affordable(150, 2, min(most, 32))


class RewardToGo(EpisodeLearner):
    """Credits each action with the rewards after it."""

    step_size = Parameter(auto=lambda self: self.gain if self.published else _STEP)
    n_episodes = Parameter(auto=default_episodes)
    given_baseline = Parameter("baseline")
    adam, baseline, gain = State(Adam()), State(Baseline()), State(0.0)

    @property
    def baseline_kind(self) -> str | None:
        if self.given_baseline != "auto":
            return self.given_baseline
        return "paired" if self.can_share_seeds else "value"

    def collect(self) -> Batch:
        return self.episodes(self.n_episodes, per_seed=2 if self.baseline_kind == "paired" else 1)

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        gradient = self.gradient(pi, batch)
        if self.published:
            if not self.gain and gradient.any():
                self.gain = _STEP / np.abs(gradient).max()
            policy.theta += self.step_size * gradient
            return
        rate, scale = self.decayed(self.step_size), self.step_scale()
        step = self.adam.step(scale * gradient, rate * scale, _BETAS)
        # Adam moves all weights alike, which adds up over many features.
        policy.theta += backtrack(step, lambda x: pi.kl(pi.at(pi.theta + x)) <= rate / 2, 30)

    def gradient(self, pi: Distribution, batch: Batch) -> Array:
        discounts = self.gamma**batch.t
        rewards = discounts * batch.rewards
        if self.baseline_kind == "optimal":
            return _with_optimal_baseline(*self.scores_and_payoffs(pi, batch, rewards))
        to_go = sum_ahead(rewards, 1.0, batch.ends)
        if self.baseline_kind == "paired":
            to_go -= _of_the_partner(batch, to_go)
        elif self.baseline_kind == "value":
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
        reason = (
            "unless baseline='optimal', because with any other baseline 'gpomdp' gives the same "
            "gradient as 'reward_to_go'"
        )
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


def _of_the_partner(batch: Batch, values: Array) -> Array:
    """The values at the same steps of the other episode with the same seed, or 0 after its end."""
    episodes = np.repeat(np.arange(len(batch.starts)), batch.lengths)
    return batch.padded(values[:, None])[episodes ^ 1, batch.t, 0]


def _scores(pi: Distribution, batch: Batch) -> Array:
    n_steps = len(batch.starts) * batch.lengths.max()
    check_matrix("the log-probability gradients", n_steps, len(pi.theta), "Use baseline='value'.")
    return batch.padded(pi.scores(batch.actions))


def _with_optimal_baseline(scores: Array, payoffs: Array) -> Array:
    """``scores * (payoffs - b)``, averaged over episodes and summed over any time axis."""
    terms = scores * (payoffs - leave_one_out_mean(payoffs, scores**2))
    return terms.reshape(-1, scores.shape[-1]).sum(axis=0) / len(scores)


class REINFORCE(ActionSpaceSearch):
    """The likelihood-ratio gradient of whole episodes (Williams, 1992).

    It makes the actions of good episodes more likely, with one step of Adam per batch. The baseline
    for an episode is always computed from other episodes, so it does not bias the gradient.

    Parameters
    ----------
    step_size : float or "auto"
        The learning rate. It decays to a tenth of this value by the end of the budget. ``"auto"``
        is 0.1. With ``published=True`` the rate is constant, and ``"auto"`` chooses it so that the
        first update changes a weight by 0.1.
    form : {"auto", "reward_to_go", "gpomdp", "episodic"}
        How rewards are credited to actions. ``"reward_to_go"`` credits each action with the rewards
        that follow it. ``"gpomdp"`` credits each reward to the actions before it (Baxter and
        Bartlett, 2001), which gives a different gradient only with ``baseline="optimal"``.
        ``"episodic"`` credits every action with the whole return. ``"auto"`` is ``"reward_to_go"``,
        or ``"episodic"`` with ``published=True``.
    baseline : {"auto", "paired", "value", "optimal", None}
        What is subtracted from the returns to reduce the variance of the gradient. ``"paired"``
        runs two episodes from each reset seed, and uses each as the other's baseline (Kool et al.,
        2019). ``"value"`` is a value function fitted to the previous batch's returns. ``"optimal"``
        is the constant that minimises the variance, for each parameter (Peters and Schaal, 2006).
        ``"auto"`` is ``"paired"`` when :ref:`rewards are dense <dense-rewards>`, and otherwise
        ``"value"``.
    n_episodes : int or "auto"
        Episodes per update, rounded up to whole pairs with ``"paired"``. ``"auto"`` is 32, or fewer
        on a :ref:`small budget <budgets>` and early in a fit with dense rewards.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Adam. Each update is then the gradient times a constant learning rate.
    - Scaling the update of a Gaussian policy's mean by its standard deviation.
    - The line search that limits the KL divergence of an update to half of ``step_size``.

    If you also set ``baseline=None``, you get the simplest algorithm of the paper.

    References
    ----------
    - Williams (1992). Simple statistical gradient-following algorithms for connectionist
      reinforcement learning. Machine Learning 8.
    - Baxter and Bartlett (2001). Infinite-horizon policy-gradient estimation. Journal of Artificial
      Intelligence Research 15.
    - Peters and Schaal (2006). Policy gradient methods for robotics. IROS.
    - Kool, van Hoof and Welling (2019). Buy 4 REINFORCE samples, get a baseline for free! ICLR
      workshop.

    Examples
    --------
    >>> from sklpg import REINFORCE
    >>> REINFORCE(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: AutoPositive = "auto"
    total_steps: Steps = 1_000_000
    form: Literal["auto", "reward_to_go", "gpomdp", "episodic"] = "auto"
    baseline: Literal["auto", "paired", "value", "optimal", None] = "auto"
    n_episodes: AutoCount = "auto"

    _learner = Forms("form", reward_to_go=RewardToGo, gpomdp=GPOMDP, episodic=WholeReturn)
