import contextlib
from typing import Annotated, Any

import numpy as np
from scipy.optimize import minimize

from .._base import Objective, ParameterLearner, ParameterSpaceSearch
from .._experience import OutOfBudget
from .._parameters import AutoCount, OptionalCount, Positive, Rule
from .._policies import Policy
from .._training import Parameter, State, TaskTags
from .._utils import Array, warn

_METHODS = ["nelder-mead", "powell", "cobyla", "cobyqa", "cg", "bfgs", "l-bfgs-b", "tnc", "slsqp"]
_OPTIMIZER = Rule(
    f"a function, or a method of scipy.optimize.minimize: {', '.join(_METHODS)}",
    lambda x: callable(x) or (isinstance(x, str) and x.lower() in _METHODS),
)
_MOST_DIMENSIONS = 16


class _RoundOver(Exception):
    pass


class PEGASUSLearner(ParameterLearner):
    tags, use_ranks = TaskTags(needs_seeds=True, functions=True), False
    optimizer, max_evaluations = Parameter(), Parameter()
    n_episodes = Parameter(auto=lambda self: self.affordable(500, 2, 16))
    scenario_seed = State(lambda self: int(self.rng.integers(2**30)))

    def scenarios(self) -> Array:
        return self.scenario_seed + np.arange(self.episodes_each() * self.experience.n_tasks)

    def update(self, policy: Policy, f: Objective) -> dict[str, float]:
        theta, size = policy.theta, policy.weights.size
        n = size if self.published else min(size, _MOST_DIMENSIONS)
        most = self.max_evaluations or (np.inf if self.published else 5 * (n + 1))
        if not self.training.n_iter and not f.repeats(theta + self.radius * self.normal(1)):
            warn(
                "PEGASUS needs scenarios that repeat, but the same seeds and actions gave other "
                "episodes. Make reset(seed=...) seed all randomness and clear all state, or use "
                "ARS, which does not need this."
            )
        axes = self.step_size * self.radius * np.linalg.qr(self.normal(n).T)[0]
        axes *= np.sqrt(len(theta))
        points, returns = [np.zeros(n)], [f.returns(theta[None])[0]]

        def loss(x: Array) -> float:
            if len(points) > most:
                raise _RoundOver
            if not np.any(x):
                return -returns[0]
            returns.append(f.returns((theta + axes @ x)[None])[0])
            points.append(np.array(x))
            return -returns[-1]

        with contextlib.suppress(_RoundOver, OutOfBudget):  # the best point so far still counts
            self.minimize(loss, points[0].copy())
        tied = np.array(returns) == max(returns)
        best = points[int(np.argmax(returns))]
        policy.theta = theta + axes @ best
        with contextlib.suppress(OutOfBudget):
            f.returns(policy.theta[None])  # whitening follows the latest states
        self.travel = 2.0 if tied.all() else float(np.clip(np.linalg.norm(best), 0.5, 2))
        return {"scenario_return": max(returns)}

    def widening(self, f: Objective) -> float:
        return self.travel

    def minimize(self, loss: Any, start: Array) -> None:
        if callable(self.optimizer):
            self.optimizer(loss, start)
        elif self.optimizer.lower() == "nelder-mead":  # its own first simplex is tiny
            simplex = np.vstack([start, np.eye(len(start))])
            options = {"initial_simplex": simplex, "fatol": 0, "xatol": np.inf}
            minimize(loss, start, method="Nelder-Mead", options=options)
        else:
            minimize(loss, start, method=self.optimizer)


class PEGASUS(ParameterSpaceSearch):
    """Policy search on fixed scenarios (Ng and Jordan, 2000).

    With its random numbers fixed, the mean return is an ordinary function of the weights, which a
    SciPy optimiser can climb. Each update restarts the optimiser from the best weights so far, on
    new random axes (16 at most), which gets it off plateaus. The scenarios are reset seeds or a
    simulator's noise, and a warning says so if the environment does not repeat them.

    Parameters
    ----------
    step_size : float
        The optimiser's first steps, in units of the radius.
    n_episodes : int or "auto"
        Scenarios per environment. The policy may overfit a few. ``"auto"`` is 16, or fewer on a
        :ref:`small budget <budgets>`.
    use_ranks : bool or "auto"
        Has no effect here: the optimiser sees one return at a time.
    optimizer : str or callable
        A method of `scipy.optimize.minimize`, or ``optimizer(fun, x0)``, where a step of 1 in
        ``x`` is a sensible size. Methods with gradients need smooth dynamics, rewards and actions.
    max_evaluations : int or None
        Evaluations between restarts. By default, five for each axis and five more.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - The limit of 16 axes.
    - The restarts before the optimiser has finished, unless ``max_evaluations`` is set.
    - The radius that follows the distance travelled (or ``adapt_radius=False``).

    The paper leaves the optimiser open.

    References
    ----------
    - Ng and Jordan (2000). PEGASUS: a policy search method for large MDPs and POMDPs. UAI.

    Examples
    --------
    >>> from sklpg import PEGASUS
    >>> from sklpg.simulators import LQR
    >>> plant = LQR([[1.0]], [[1.0]], max_action=3)
    >>> PEGASUS(total_steps=200_000, random_state=0).fit(plant).coef_.round(2)
    array([[-0.62]])
    """

    step_size: Positive = 1.0
    n_episodes: AutoCount = "auto"
    optimizer: Annotated[Any, _OPTIMIZER] = "Nelder-Mead"
    max_evaluations: OptionalCount = None

    _learner = PEGASUSLearner
