from dataclasses import dataclass

import numpy as np

from .._base.action_space import ActionSpaceSearch, collect_episodes
from .._limits import check_matrix
from .._maths.linalg import ridge
from .._maths.moments import mean_and_std, whiten
from .._parameters import NonNegative, OptionalCount, Positive, Steps
from .._policies import Distribution, Fisher, Policy
from .._sampling import Batch, Sampler
from .._typing import Array


@dataclass(kw_only=True, eq=False, repr=False)
class ENAC(ActionSpaceSearch):
    """Episodic natural actor-critic (Peters and Schaal, 2008).

    Regresses each episode's return on its summed scores and on its first observation. The
    coefficients of the scores are the natural gradient, and no critic of later states is needed.

    Parameters
    ----------
    step_size : float
        The KL divergence between successive policies. It falls to a tenth over the budget.
    n_episodes : int or None
        Episodes per update. By default twice the number of unknowns, kept between 64 and 128.
    damping : float
        Added to the diagonal of the Fisher matrix, as a ridge penalty in the regression.

    Examples
    --------
    >>> from sklpg import ENAC
    >>> ENAC(target_return=500, random_state=0).fit("CartPole-v1").score("CartPole-v1") > 475
    True
    """

    step_size: Positive = 0.05
    total_steps: Steps = 1_000_000
    n_episodes: OptionalCount = None
    damping: NonNegative = 0.01

    def _collect(self, policy: Policy, sampler: Sampler) -> Batch:
        unknowns = len(policy.theta) + policy.observations.size + 1
        n_episodes = self.n_episodes or min(max(2 * unknowns, 64), 128)
        check_matrix("the regression", n_episodes, unknowns, "Use fewer features or episodes.")
        return collect_episodes(policy, sampler, n_episodes, self._rng)

    def _update(self, policy: Policy, pi: Distribution, batch: Batch) -> None:
        direction = self._natural_gradient(pi, batch)
        policy.theta += self._natural_step(pi, Fisher(pi, self.damping), direction)

    def _natural_gradient(self, pi: Distribution, batch: Batch) -> Array:
        discounts = self.gamma**batch.t
        returns = batch.totals(discounts * batch.rewards)
        scores = pi.episode_scores(batch.actions, discounts, batch.segments)
        first_obs = batch.obs[batch.starts]
        x = np.hstack([scores, whiten(first_obs, *mean_and_std(first_obs))])
        if len(x) > 1:  # centring fits a constant without a penalty, but would erase a lone episode
            x, returns = x - x.mean(axis=0), returns - mean_and_std(returns[:, None])[0]
        # The scores' covariance is the Fisher matrix times the discounted length of an episode.
        alpha = self.damping * float(discounts @ discounts) / len(x)
        return ridge(x, returns, alpha)[: scores.shape[1]]
