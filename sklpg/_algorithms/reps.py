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

    Weights the samples by ``exp(return / eta)``, with the temperature ``eta`` that puts the
    weights a given KL divergence from equal ones, and fits the next distribution to them.

    Parameters
    ----------
    step_size : float
        The bound on the KL divergence of the weights.
    form : {"auto", "episodic", "step"}
        Weight parameter vectors by their returns, or transitions by their Bellman errors under a
        value function that keeps the weighted states true to the dynamics. ``"step"`` is
        optimistic where the dynamics are random, and discounts by 0.99 at least. ``"auto"`` is
        ``"episodic"``, or ``"step"`` with ``published=True``.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and selects the
    paper's rule, ``form="step"``. That form takes its value features from sklpg, and puts a small
    penalty on their weights.

    With ``form="episodic"``, ``published=True`` also removes:

    - Ranks in place of returns (or ``use_ranks=False``), and the adaptive radius (or
      ``adapt_radius=False``). On ranks the weights are the same at every update, and the search is
      that of `RWR` at another temperature.
    - The diagonal covariance (or ``covariance="full"``).
    - The floor that lets a deviation at most halve in an update.

    References
    ----------
    - Peters, Mülling and Altun (2010). Relative entropy policy search. AAAI.

    Examples
    --------
    >>> from sklpg import REPS
    >>> REPS(target_return=500, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 0.5
    form: Literal["auto", "episodic", "step"] = "auto"

    _learner = Forms("form", episodic=EpisodicREPS, step=StepREPS)
