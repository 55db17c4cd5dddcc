from dataclasses import replace
from typing import Literal

import numpy as np

from .._base.action_noise import (
    ActionLearner,
    AdvantageLearner,
    AdvantageSearch,
    collect_episodes,
    default_damping,
)
from .._experience import Batch
from .._maths import ridge, standardize
from .._parameters import AutoPositive, OptionalNonNegative
from .._policies import Distribution, Fisher, Policy
from .._training import Forms, Parameter, by_budget
from .._utils import Array, check_matrix


class NPGLearner(AdvantageLearner):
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
        check_matrix("the scores", n_episodes, len(self.policy.theta), "Use form='batch'.")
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

    Moves along ``d = inv(F) @ g``, where ``g`` is the policy gradient and ``F`` the Fisher matrix,
    by ``sqrt(2 * step_size / (d @ F @ d))``. That sizes the step by its effect on the
    actions, which makes this a good first choice.

    Parameters
    ----------
    step_size : float or "auto"
        The KL divergence between successive policies. It falls to a tenth over the budget. Lower it
        if returns collapse. ``"auto"`` is 0.15 for a :ref:`small budget <budgets>`, and 0.03 for a
        large one.
    form : {"auto", "batch", "average_reward", "episodic"}
        ``"batch"`` takes discounted advantages from a critic. ``"average_reward"`` is Kakade's
        rule, whose critic sums the rewards less their average. ``"episodic"`` has no critic, and
        takes the gradient and the Fisher matrix of whole episodes (Bagnell and Schneider, 2003).
        In these two forms ``gamma="auto"`` means no discount. ``"auto"`` is ``"batch"``, or
        ``"average_reward"`` with ``published=True``.
    damping : float or None
        Added to the diagonal of the Fisher matrix, which also shortens the step. By default it is 1
        for ``Box`` actions on whitened features, and otherwise 0.03; with ``published``, 0.

    Notes
    -----
    ``published=True`` selects Kakade's rule, ``form="average_reward"``. It removes the
    :doc:`shared additions </algorithms/index>`, and:

    - The damping (or ``damping=0``). With damping, the step depends on how the features are scaled
      and mixed; the natural gradient itself does not.
    - The line search that holds the true KL divergence to 1.5 times ``step_size``.
    - The skipping of batches in which all steps pay the same.

    Even then, the step is sized by the mean KL divergence per step, where the papers have a
    learning rate. Advantages are standardised and, except in the episodic form, come from GAE.
    Without the line search, a softmax that is nearly deterministic can flip in one step.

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
    >>> NPG(random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: AutoPositive = "auto"
    form: Literal["auto", "batch", "average_reward", "episodic"] = "auto"
    damping: OptionalNonNegative = None

    _learner = Forms(
        "form", batch=NPGLearner, episodic=EpisodicNPG, average_reward=AverageRewardNPG
    )
