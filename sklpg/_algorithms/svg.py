from contextlib import suppress

import numpy as np
from scipy.optimize import minimize

from .._base import PolicySearch
from .._experience import Outcome, OutOfBudget
from .._guides.model import Model
from .._parameters import AutoCount, Positive, Steps
from .._pathwise import ByDifferences, ClosedLoop, Scenarios
from .._policies import Policy
from .._training import Diagnostics, Learner, Parameter, TaskTags
from .._utils import Array

_RIDGE = 1e-5  # so that features which barely differ get no huge gains


class SVGLearner(Learner):
    tags = TaskTags(actions="real", needs_simulator=True, dims_switches=True)
    survey_steps = 1024
    n_episodes = Parameter(auto=lambda self: self.affordable(1000, 1, 48))
    n_gradients = Parameter(auto=lambda self: self.affordable(40, 2, 20))

    def iterate(self) -> Diagnostics:
        policy, scenarios = self.policy, self.draw_scenarios()
        run = ClosedLoop(policy, scenarios)
        self.experience.note(Outcome(run.returns, run.alive.sum(axis=0)), None)
        phi = policy.phi(run.seen, adapt=True)
        if self.published:
            policy.theta = policy.theta + self.step_size * run.gradient().ravel()
            return {}
        return {"gain": self.climb(policy, scenarios, run, phi)}

    def climb(self, policy: Policy, scenarios: Scenarios, first: ClosedLoop, phi: Array) -> float:
        """L-BFGS, in coordinates where each unit step changes the actions by ``step_size``.

        It gives its gain, as a share of the gap to a return with the best reward at every step.
        """
        variances, axes = np.linalg.eigh(phi.T @ phi / len(phi))
        axes = self.step_size * axes / np.sqrt(variances.clip(0) + _RIDGE)
        start, before = policy.weights, first.returns.mean()
        best, most = start, before
        # Far from the best rewards the loss grows as a logarithm, so a runaway cannot swamp it.
        ceiling = len(first.rewards) * first.rewards.max()
        unit = 0.01 * max(ceiling - before, 1e-9 * abs(before)) or 1.0

        def loss(x: Array) -> tuple[float, Array]:
            nonlocal best, most
            policy.theta = (start + x.reshape(start.shape) @ axes.T).ravel()
            run = ClosedLoop(policy, scenarios) if x.any() else first
            if run.returns.mean() > most:
                best, most = policy.weights, run.returns.mean()
            gap = (ceiling - run.returns.mean()) / unit
            with np.errstate(over="ignore", invalid="ignore"):  # a chaotic run has no gradient
                slope = (run.gradient() @ axes).ravel() / unit / np.hypot(1, gap)
            return np.arcsinh(gap), -slope if np.abs(slope).max() < 1e30 else 0 * x

        options = {"maxfun": self.n_gradients, "maxls": 8, "ftol": 2e-5, "maxcor": 20}
        try:
            with suppress(OutOfBudget):  # the best point so far still counts
                minimize(loss, 0 * start.ravel(), jac=True, method="L-BFGS-B", options=options)
        finally:
            policy.weights = best
        return float((most - before) / (100 * unit))

    def draw_scenarios(self) -> Scenarios:
        envs, n = self.experience, self.n_episodes
        task = envs.tasks[self.training.n_iter % envs.n_tasks]
        if task.scenarios:
            return task.scenarios(n, task.lanes.horizon, self.rng, envs.budget)
        return ByDifferences(Model(task, self.policy.actions, envs.budget), n, self.rng)

    def unused(self) -> dict[str, str]:
        return {"n_gradients": "with published=True"} if self.published else {}


class SVG(PolicySearch):
    """Stochastic value gradients (Heess et al., 2015), for a `Simulator` with ``Box`` actions.

    With its noise held fixed, an episode is a smooth function of the weights. The chain rule gives
    that function's gradient, back through the model, the policy and its memory. This finds precise
    gains, also for many terms. The rewards must have a slope: a policy that only has to last gets
    no gradient from its failures.

    Derivatives of your own simulator are by finite differences, and every evaluation counts as a
    step. A `~sklpg.simulators.LearnedSimulator` that has chosen its linear model gives exact ones,
    many times faster. On that model, episodes never end early, and actions may also be on or off,
    such as ``Discrete(2)``. It then learns as if they could take any value in between.

    Parameters
    ----------
    step_size : float
        By how much the first step of each update changes the actions, in half their range.
    n_episodes : int or "auto"
        Scenarios for each update. ``"auto"`` is 48, or fewer on a :ref:`small budget <budgets>`.
    n_gradients : int or "auto"
        About how many gradients an update takes, all on its own scenarios. ``"auto"`` is 20, or
        fewer on a small budget.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - L-BFGS in whitened coordinates. An update is then one step of ``step_size`` times the
      gradient, as in the paper's SVG(∞).

    Even then, the policy is deterministic, and the paths are the model's own. The paper infers the
    noise of real episodes, and differentiates along those; for that, use ``Dyna(SVG())``, whose
    linear model replays the noise that it has inferred.

    References
    ----------
    - Heess, Wayne, Silver, Lillicrap, Tassa and Erez (2015). Learning continuous control policies
      by stochastic value gradients. NIPS 28.

    Examples
    --------
    >>> from sklpg import SVG
    >>> from sklpg.simulators import LQR
    >>> plant = LQR([[1.0]], [[1.0]], max_action=3)
    >>> SVG(total_steps=200_000, random_state=0).fit(plant).coef_.round(2)
    array([[-0.62]])
    """

    step_size: Positive = 0.05
    total_steps: Steps = 3_000_000
    n_episodes: AutoCount = "auto"
    n_gradients: AutoCount = "auto"

    _learner = SVGLearner
