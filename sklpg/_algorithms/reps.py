from typing import Literal

import numpy as np

from .._base import EpisodeReweighting, ReweightingSearch, StepReweighting
from .._experience import Batch
from .._maths import successors
from .._maths.reweighting import consistent_weights, kl_bounded_weights
from .._parameters import Positive
from .._training import Forms
from .._utils import Array
from ..critics._values import ValueBasis


class EpisodicREPS(EpisodeReweighting):
    def weights(self, returns: Array) -> Array:
        return kl_bounded_weights(returns, self.step_size)


class StepREPS(StepReweighting):
    def weights(self, batch: Batch) -> Array:
        basis = ValueBasis.around(batch.obs, self.policy.observations.fixed_std > 0, 16, self.rng)
        chi, gamma = basis(batch.all_obs).astype(float), min(self.gamma, 0.99)
        weights = consistent_weights(*transitions(batch, chi, gamma), self.step_size, 1e-3)
        return weights[: len(batch)] / weights[: len(batch)].sum()


def transitions(batch: Batch, chi: Array, gamma: float) -> tuple[Array, Array, Array]:
    """Rewards, feature flows ``gamma chi' - chi + (1 - gamma) chi_0``, and discounted visits."""
    start = (1 - gamma) * chi[batch.starts].mean(axis=0)
    flows = gamma * successors(chi, batch.terminated, batch.ends) - chi[: len(batch)] + start
    visits = np.maximum(gamma**batch.t, 1e-12)
    if not batch.terminated.any():
        return batch.rewards, flows, visits
    # A last row stays in a terminal state, whose value is 0. Without it, ending an episode would
    # cost nothing, and the reward per step would be maximised.
    stay = max(visits[batch.terminated].sum() * gamma / (1 - gamma), 1e-12)
    return np.append(batch.rewards, 0.0), np.vstack([flows, start]), np.append(visits, stay)


class REPS(ReweightingSearch):
    """Relative entropy policy search (Peters, Mülling and Altun, 2010).

    Each update weights its samples by ``exp(return / eta)``, and fits the next sampling
    distribution to the weighted samples. The temperature ``eta`` is chosen so that the KL
    divergence of the sample weights from uniform ones is ``step_size``.

    Parameters
    ----------
    step_size : float
        The bound on the KL divergence of the sample weights from uniform ones. A larger value
        concentrates the update on the best samples.
    form : {"auto", "episodic", "step"}
        ``"episodic"`` samples parameter vectors, and weights them by their returns. ``"step"``
        weights single transitions by their Bellman errors, under a value function that keeps the
        weighted state distribution consistent with the dynamics. ``"step"`` is over-optimistic when
        the dynamics are random, and always discounts, with a factor of at most 0.99. ``"auto"`` is
        ``"episodic"``, or ``"step"`` with ``published=True``.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and selects the paper's algorithm, ``form="step"``. That form uses sklpg's own features for its
    value function, with a small penalty on their weights.

    With ``form="episodic"``, ``published=True`` also turns off:

    - Ranking the returns (``use_ranks``), and adapting the radius (``adapt_radius``). With ranks,
      the sample weights are the same at every update, and the search equals that of `RWR` at a
      different temperature.
    - The diagonal covariance. ``covariance="full"`` turns off only this.
    - The limit that keeps a standard deviation from shrinking by more than half in one update.

    References
    ----------
    - Peters, Mülling and Altun (2010). Relative entropy policy search. AAAI.

    Examples
    --------
    >>> from sklpg import REPS
    >>> REPS(target_return=475, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 0.5
    form: Literal["auto", "episodic", "step"] = "auto"

    _learner = Forms("form", episodic=EpisodicREPS, step=StepREPS)
