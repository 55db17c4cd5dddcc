import numpy as np

from .._base.action_noise import ActionSpaceSearch
from .._base.whole_episodes import EpisodeLearner
from .._experience import Batch
from .._maths import mean_and_std, ridge, whiten
from .._parameters import NonNegative, OptionalCount, Positive, Steps
from .._policies import Distribution, Fisher, Policy
from .._training import Parameter
from .._utils import Array, check_matrix


class ENACLearner(EpisodeLearner):
    n_episodes, damping = Parameter(), Parameter()

    @property
    def per_seed(self) -> int:
        return 4 if self.can_share_seeds and (self.n_episodes or 4) >= 4 else 1

    def collect(self) -> Batch:
        unknowns = len(self.policy.theta) + self.policy.observations.size + 1
        least = max(2 * self.per_seed, 4)  # the episodes of one start would fit only that start
        n_episodes = self.n_episodes or self.affordable(60, least, min(max(2 * unknowns, 64), 128))
        check_matrix("the regression", n_episodes, unknowns, "Use fewer features or episodes.")
        return self.episodes(n_episodes, self.per_seed)

    def update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        direction = self.natural_gradient(pi, batch)
        policy.theta += self.natural_step(pi, Fisher(pi, self.damping), direction)

    def natural_gradient(self, pi: Distribution, batch: Batch) -> Array:
        discounts = self.gamma**batch.t
        returns = batch.totals(discounts * batch.rewards)
        scores = pi.episode_scores(batch.actions, discounts, batch.segments)
        if self.per_seed > 1:  # each seed has its own constant, the value of its start
            x, returns = _centred(scores, self.per_seed), _centred(returns, self.per_seed)
        else:
            first_obs = batch.obs[batch.starts]
            x = np.hstack([scores, whiten(first_obs, *mean_and_std(first_obs))])
            if len(x) > 1:  # centring would erase a lone episode
                x, returns = _centred(x, len(x)), _centred(returns, len(x))
        # The scores' covariance is the Fisher matrix times the discounted length of an episode.
        alpha = self.damping * float(discounts @ discounts) / len(x)
        return ridge(x, returns, alpha)[: scores.shape[1]]


def _centred(rows: Array, group_size: int) -> Array:
    """Centring fits a constant for each group of rows, without a penalty."""
    groups = rows.reshape(-1, group_size, *rows.shape[1:])
    groups = groups - groups[:, :1]  # so that equal rows become exactly 0
    return (groups - groups.mean(axis=1, keepdims=True)).reshape(rows.shape)


class ENAC(ActionSpaceSearch):
    """Episodic natural actor-critic (Peters and Schaal, 2008).

    Each update regresses the return of each episode on its first observation and on its summed
    score function (the gradient of the log-probability of its actions). The coefficients of the
    score function are the natural gradient, so no critic of later states is needed. When
    :ref:`rewards are dense <dense-rewards>`, groups of episodes share a reset seed, and a constant
    for each seed replaces the first observation.

    Parameters
    ----------
    step_size : float
        The size of an update, measured as the KL divergence between successive policies. It decays
        to a tenth of this value by the end of the budget.
    n_episodes : int or None
        Episodes per update. By default it is twice the number of coefficients in the regression,
        kept between 64 and 128, or fewer on a :ref:`small budget <budgets>`. Where episodes share
        seeds, it is rounded up to a multiple of four; with fewer than four, none are shared.
    damping : float
        Added to the diagonal of the Fisher matrix, as a ridge penalty in the regression.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - The line search that limits the actual KL divergence to 1.5 times ``step_size``.

    The ridge penalty remains unless you set ``damping=0``. Even with ``published=True``, each
    update uses a fixed number of episodes, and its length is set by the KL divergence.

    References
    ----------
    - Peters and Schaal (2008). Natural actor-critic. Neurocomputing 71.

    Examples
    --------
    >>> from sklpg import ENAC
    >>> ENAC(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.05
    total_steps: Steps = 1_000_000
    n_episodes: OptionalCount = None
    damping: NonNegative = 0.01

    _learner = ENACLearner
