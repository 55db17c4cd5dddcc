from typing import Literal

import numpy as np

from .._base import EpisodeReweighting, ReweightingSearch, StepReweighting
from .._experience import Batch
from .._maths import sum_ahead
from .._maths.reweighting import exponential_weights, fit_variational
from .._parameters import Positive
from .._training import Forms
from .._utils import Array


class EpisodicRWR(EpisodeReweighting):
    def weights(self, returns: Array) -> Array:
        return exponential_weights(returns, self.step_size)


class VariationalRWR(EpisodicRWR):
    covariance = "diagonal"

    def refit(self, z: Array, returns: Array) -> tuple[Array, Array]:
        mean, std = fit_variational(z, self.step_size * (returns - returns.max()) / np.ptp(returns))
        return mean, std**2


class StepRWR(StepReweighting):
    def weights(self, batch: Batch) -> Array:
        return exponential_weights(sum_ahead(batch.rewards, self.gamma, batch.ends), self.step_size)


class RWR(ReweightingSearch):
    """Reward-weighted regression (Peters and Schaal, 2007).

    Expectation-maximisation: weights the samples by ``exp(beta * return)``, and fits the next
    distribution to them.

    Parameters
    ----------
    step_size : float
        The inverse temperature: ``beta`` times the range of the returns.
    form : {"auto", "episodic", "step", "variational"}
        Weight parameter vectors by their returns; or actions by the returns after them; or fit
        parameter vectors by the reverse KL divergence, which settles on one good mode where the
        episodic form would average several (Neumann, 2011). ``"auto"`` is ``"episodic"``, or
        ``"step"`` with ``published=True``.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and selects the
    paper's rule, ``form="step"``. If you ask for one of the other forms, it also removes:

    - Ranks in place of returns (or ``use_ranks=False``), and the adaptive radius (or
      ``adapt_radius=False``). On ranks the weights are the same at every update, and the search is
      that of `REPS` at another temperature.
    - The diagonal covariance (or ``covariance="full"``).
    - The floor that lets a deviation at most halve in an update.

    In every form, ``beta`` follows the range of the returns. The variational form is always
    diagonal, and moves by two deviations at most.

    References
    ----------
    - Peters and Schaal (2007). Reinforcement learning by reward-weighted regression for operational
      space control. ICML.
    - Neumann (2011). Variational inference for policy search in changing situations. ICML.

    Examples
    --------
    >>> from sklpg import RWR
    >>> RWR(target_return=500, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 5.0
    form: Literal["auto", "episodic", "step", "variational"] = "auto"

    _learner = Forms("form", episodic=EpisodicRWR, variational=VariationalRWR, step=StepRWR)
