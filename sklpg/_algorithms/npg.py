from dataclasses import replace
from typing import Literal

import numpy as np

from .._base.action_noise import (
    ActionLearner,
    AdvantageSearch,
    TrustRegionLearner,
    collect_episodes,
    default_damping,
)
from .._experience import Batch
from .._maths import ridge, standardize
from .._parameters import AutoPositive, OptionalNonNegative
from .._policies import Distribution, Fisher, Policy
from .._training import Forms, Parameter, by_budget
from .._utils import Array, check_matrix


class NPGLearner(TrustRegionLearner):
    step_size = Parameter(auto=by_budget(0.15, 0.03))
    damping = Parameter(auto=default_damping)

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        gradient = pi.gradient(batch.actions, self.advantages(batch) / len(batch))
        fisher = Fisher(pi, self.damping)
        policy.theta += self.natural_step(pi, fisher, fisher.solve(gradient))


class AverageRewardNPG(NPGLearner):
    """Kakade's action values sum the rewards less their long-run average, with no discount."""

    gamma = Parameter(auto=lambda self: 1.0)

    def advantages(self, batch: Batch) -> Array:
        # A terminal state pays nothing for ever, so a task that reaches one averages 0.
        average = 0.0 if self.experience.terminates else batch.rewards.mean()
        return super().advantages(replace(batch, rewards=batch.rewards - average))


class EpisodicNPG(ActionLearner):
    """Bagnell and Schneider's gradient and Fisher matrix are means over whole episodes."""

    step_size, damping = Parameter(auto=lambda self: 0.05), Parameter(auto=default_damping)
    gamma, batch_size = Parameter(auto=lambda self: 1.0), Parameter()

    def collect(self) -> Batch:
        if self.batch_size is None:
            n_episodes = self.affordable(60, 4, 64)
        else:
            n_episodes = max(round(self.batch_size / self.experience.typical_length), 2)
        check_matrix(
            "the log-probability gradients", n_episodes, len(self.policy.theta), "Use form='batch'."
        )
        return collect_episodes(self, n_episodes, self.actor())

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        scores = pi.episode_scores(batch.actions, np.ones(len(batch)), batch.segments)
        returns = standardize(batch.totals(self.gamma**batch.t * batch.rewards))
        # With F = mean(score score') and g = mean(score * return), inv(F) @ g is a regression.
        # This F grows with the length of an episode, so the damping does too.
        direction = ridge(scores, returns, self.damping * batch.lengths.mean())
        policy.theta += self.natural_step(pi, Fisher(pi, self.damping), direction)


class NPG(AdvantageSearch):
    """Natural policy gradient (Kakade, 2001), with each step sized by KL divergence.

    Each update moves the weights along ``d = inv(F) @ g``, where ``g`` is the policy gradient and
    ``F`` the Fisher matrix, with the factor ``sqrt(2 * step_size / (d @ F @ d))``. The length of a
    step is thus measured by its effect on the actions, and not by the change in the weights. This
    makes NPG a good first choice.

    Parameters
    ----------
    step_size : float or "auto"
        The size of an update, measured as the KL divergence between successive policies. It decays
        to a tenth of this value by the end of the budget. Lower it if the returns collapse.
        ``"auto"`` is 0.15 for a :ref:`small budget <budgets>`, and 0.03 for a large one.
    form : {"auto", "batch", "average_reward", "episodic"}
        ``"batch"`` estimates discounted advantages with a critic. ``"average_reward"`` is Kakade's
        algorithm, whose critic sums the differences between the rewards and their average.
        ``"episodic"`` has no critic, and uses the gradient and the Fisher matrix of whole episodes
        (Bagnell and Schneider, 2003). In the last two forms, ``gamma="auto"`` means no discounting.
        ``"auto"`` is ``"batch"``, or ``"average_reward"`` with ``published=True``.
    damping : float or None
        A constant that is added to the diagonal of the Fisher matrix, which regularises the step
        and shortens it. By default it is 1 for ``Box`` actions on whitened features, and otherwise
        0.03. With ``published=True`` the default is 0.

    Notes
    -----
    ``published=True`` selects Kakade's algorithm, ``form="average_reward"``. It turns off the
    :doc:`additions shared by the estimators </algorithms/index>`, and also the following:

    - The damping, which ``damping=0`` also turns off. With damping, the step depends on how the
      features are scaled and combined, whereas the true natural gradient does not.
    - The line search that limits the actual KL divergence to 1.5 times ``step_size``.
    - Skipping batches in which every step has the same reward.

    Even with ``published=True``, the length of an update is set by the mean KL divergence per time
    step, whereas the papers use a learning rate. Advantages are standardised and, except in the
    episodic form, come from generalised advantage estimation (GAE). Without the line search, a
    nearly deterministic softmax policy can switch its action in a single update.

    Kakade assumes a task that never ends. Once an episode has terminated, the average-reward form
    takes the long-run average to be 0, and so maximises the undiscounted return.

    The episodic form samples 64 episodes per update, or fewer on a :ref:`small budget <budgets>`.
    If you set ``batch_size``, it samples as many as take about that many steps, and at least two.

    References
    ----------
    - Kakade (2001). A natural policy gradient. NIPS 14.
    - Bagnell and Schneider (2003). Covariant policy search. IJCAI.
    - Schulman, Moritz, Levine, Jordan and Abbeel (2016). High-dimensional continuous control using
      generalized advantage estimation. ICLR.

    Examples
    --------
    >>> from sklpg import NPG
    >>> NPG(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: AutoPositive = "auto"
    form: Literal["auto", "batch", "average_reward", "episodic"] = "auto"
    damping: OptionalNonNegative = None

    _learner = Forms(
        "form", batch=NPGLearner, episodic=EpisodicNPG, average_reward=AverageRewardNPG
    )
