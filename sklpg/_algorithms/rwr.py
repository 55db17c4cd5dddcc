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

    This is an expectation-maximisation method. Each update weights its samples by
    ``exp(beta * return)``, and fits the next sampling distribution to the weighted samples.

    Parameters
    ----------
    step_size : float
        Sets the inverse temperature ``beta``, which is ``step_size`` divided by the range of the
        returns. A larger value concentrates the update on the best samples.
    form : {"auto", "episodic", "step", "variational"}
        ``"episodic"`` samples parameter vectors, and weights them by their returns. ``"step"``
        weights single actions by the returns that follow them. ``"variational"`` samples parameter
        vectors and minimises the reverse KL divergence, so it settles on one good mode where the
        episodic form would average several (Neumann, 2011). ``"auto"`` is ``"episodic"``, or
        ``"step"`` with ``published=True``.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and selects the paper's algorithm, ``form="step"``. If you ask for one of the other forms, it
    also turns off:

    - Ranking the returns (``use_ranks``), and adapting the radius (``adapt_radius``). With ranks,
      the sample weights are the same at every update, and the search equals that of `REPS` at a
      different temperature.
    - The diagonal covariance. ``covariance="full"`` turns off only this.
    - The limit that keeps a standard deviation from shrinking by more than half in one update.

    In every form, ``beta`` adapts to the range of the returns. The variational form always has a
    diagonal covariance, and moves the mean by at most two standard deviations per update.

    References
    ----------
    - Peters and Schaal (2007). Reinforcement learning by reward-weighted regression for operational
      space control. ICML.
    - Neumann (2011). Variational inference for policy search in changing situations. ICML.

    Examples
    --------
    >>> from sklpg import RWR
    >>> RWR(target_return=475, random_state=0).fit("CartPole-v1").coef_.shape
    (2, 4)
    """

    step_size: Positive = 5.0
    form: Literal["auto", "episodic", "step", "variational"] = "auto"

    _learner = Forms("form", episodic=EpisodicRWR, variational=VariationalRWR, step=StepRWR)
