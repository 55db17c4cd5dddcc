import numpy as np

from .._base import WITH_FEW_RBFS, LocalLearner, Objective, ParameterSpaceSearch
from .._parameters import AutoCount, NonNegative, Positive
from .._policies import Policy
from .._training import Parameter
from .._utils import Array


class PGPELearner(LocalLearner):
    n_directions, std_step_size = Parameter(auto=lambda self: self.n_pairs(16)), Parameter()

    def update(self, policy: Policy, f: Objective) -> None:
        z, std = self.orthogonal(self.n_directions), self.radius
        plus, minus = f.mirrored(policy.theta, std * z)
        baseline, spread = float(np.mean([plus, minus])), np.std([plus, minus])
        if np.ptp([plus, minus]):
            by_mean, by_log_std = pgpe_gradients(z, std, plus, minus, baseline)
            policy.theta += self.decayed(self.step_size) * std**2 * by_mean.mean(axis=0) / spread
            self.radius = std * np.exp(self.std_step_size * by_log_std.mean(axis=0) / spread)


def pgpe_gradients(
    z: Array, std: Array, plus: Array, minus: Array, baseline: float
) -> tuple[Array, Array]:
    """Each pair's estimates of the gradients in the mean and in the log deviations."""
    difference, average = (plus - minus)[:, None] / 2, (plus + minus)[:, None] / 2
    return difference * z / std, (average - baseline) * (z * z - 1)


class PGPE(ParameterSpaceSearch):
    """Policy gradients with parameter-based exploration (Sehnke et al., 2010).

    It maintains a Gaussian over the weights, with a diagonal covariance, and samples perturbations
    from it in pairs of opposite sign. The difference between the two returns of a pair updates the
    mean, and their average updates the standard deviations.

    Parameters
    ----------
    step_size : float
        The learning rate of the mean, applied to standardised returns. It decays to a tenth of this
        value by the end of the budget.
    std_step_size : float
        The learning rate of the logarithms of the standard deviations.
    n_directions : int or "auto"
        The number of pairs per update. At least two are needed to learn the standard deviations.
        ``"auto"`` is 16, or fewer on a :ref:`small budget <budgets>`.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Ranking the returns (``use_ranks``), and adapting the radius (``adapt_radius``).

    Even with ``published=True``, the baseline is the mean return of the population, and both
    updates are divided by the standard deviation of its returns. The Gaussian's standard deviations
    are updated on a log scale, which keeps them positive.

    References
    ----------
    - Sehnke, Osendorfer, Rückstieß, Graves, Peters and Schmidhuber (2010). Parameter-exploring
      policy gradients. Neural Networks 23.

    Examples
    --------
    >>> from sklpg import PGPE
    >>> PGPE(target_return=-90, random_state=0).fit("Acrobot-v1").score("Acrobot-v1") > -120
    True
    """

    step_size: Positive = 2.0
    std_step_size: NonNegative = 0.1
    n_directions: AutoCount = "auto"

    _named_parts = WITH_FEW_RBFS
    _learner = PGPELearner
