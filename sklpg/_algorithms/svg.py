from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import minimize

from .._base import PolicySearch
from .._experience import Outcome, OutOfBudget
from .._guides.model import Model
from .._maths import Adam, mean_and_std
from .._maths.network import Trainer
from .._models.runaways import steps_before_runs_grow
from .._parameters import AutoCount, Positive, Steps
from .._pathwise import (
    ByDifferences,
    ClosedLoop,
    Scenarios,
    SmoothModel,
    SmoothPolicy,
    Windows,
    critic_for,
    placed_on,
)
from .._policies import Policy
from .._training import Diagnostics, Learner, Parameter, State, TaskTags
from .._utils import Array

_RIDGE, _RIDGE_IN_WINDOWS = 1e-5, 0.02  # so that features which barely differ get no huge gains
_ADAM_RATE, _WARM_UP = 0.25, 10  # as a share of step_size; and the gradients until it gets there


class SVGLearner(Learner):
    tags = TaskTags(actions="real", needs_simulator=True, dims_switches=True)
    survey_steps = 1024
    n_episodes = Parameter(auto=lambda self: self.affordable(1000, 1, 48))
    n_gradients = Parameter(auto=lambda self: self.affordable(40, 2, 20))

    values = State()  # the critic of the windows
    ascent: Any = None  # what their updates share during one fit
    windows: Any = None  # the latest

    def iterate(self) -> Diagnostics:
        policy, scenarios = self.policy, self.draw_scenarios()
        if isinstance(scenarios, SmoothModel):
            return self.climb_in_windows(scenarios)
        run = ClosedLoop(policy, scenarios)
        self.experience.note(Outcome(run.returns, run.alive.sum(axis=0)), None)
        if not self.published and isinstance(scenarios, ByDifferences):
            run = self.before_any_runaway(run, scenarios)
        phi = policy.phi(run.seen, adapt=True)
        if self.published:
            policy.theta = policy.theta + self.step_size * run.gradient().ravel()
            return {}
        return {"gain": self.climb(policy, scenarios, run, phi)}

    def before_any_runaway(self, run: ClosedLoop, scenarios: ByDifferences) -> ClosedLoop:
        """Shorten runs that grow exponentially, since their late steps would swamp all others."""
        if (n_steps := steps_before_runs_grow(run.inputs[:-1])) == scenarios.horizon:
            return run
        scenarios.shorten(n_steps)
        run = ClosedLoop(self.policy, scenarios)
        if self.policy.adapts:  # its units may have come from a runaway, too
            self.policy.follow(*mean_and_std(self.policy.raw_features(run.seen)), rate=1.0)
        return run

    def climb(self, policy: Policy, scenarios: Scenarios, first: ClosedLoop, phi: Array) -> float:
        """L-BFGS, in coordinates where each unit step changes the actions by ``step_size``.

        It gives its gain, as a share of the gap to a return with the best reward at every step.
        """
        axes = self.step_size * _whitening(phi, _RIDGE)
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

    def climb_in_windows(self, model: SmoothModel) -> Diagnostics:
        """Adam in whitened coordinates, on short windows whose remainder a critic values."""
        if self.ascent is None:  # the first update of this fit
            self.policy.restore(placed_on(self.policy, model.logged, self.rng))
            self.values = critic_for(model, self.values, self.rng)
            axes = _whitening(self.policy.phi(model.logged), _RIDGE_IN_WINDOWS)
            self.ascent = SmoothPolicy(self.policy), axes, Adam(), Trainer(self.values)
        policy, axes, adam, critic = self.ascent
        spread = (model.action_std / self.policy.actions.scale)[:, None]
        rate, budget = _ADAM_RATE * self.step_size * spread, self.experience.budget
        for _ in range(self.n_gradients):
            self.windows = Windows(policy, model, self.values, self.rng, self.windows)
            slope = self.windows.gradient() @ axes
            slope /= np.linalg.norm(slope) or 1.0
            share = min((adam.count + 1) / _WARM_UP, 1 - 0.9 * budget.spent / self.total_steps)
            policy.weights = policy.weights + adam.step(slope, rate * share) @ axes.T
            self.windows.teach(critic, self.rng)
        return {"value": float(self.windows.returns[0].mean())}

    def draw_scenarios(self) -> Scenarios | SmoothModel:
        envs, n = self.experience, self.n_episodes
        task = envs.tasks[self.training.n_iter % envs.n_tasks]
        if task.scenarios:
            exact = task.scenarios(n, task.lanes.horizon, self.rng, envs.budget)
            if isinstance(exact, Scenarios) or not (self.policy.terms or self.published):
                return exact
        return ByDifferences(Model(task, self.policy.actions, envs.budget), n, self.rng)

    def unused(self) -> dict[str, str]:
        return {"n_gradients": "with published=True"} if self.published else {}


def _whitening(phi: Array, ridge: float) -> Array:
    """Axes for the weights, along each of which a unit step changes the outputs by about 1."""
    variances, axes = np.linalg.eigh(phi.T @ phi / len(phi))
    return axes / np.sqrt(variances.clip(0) + ridge)


class SVG(PolicySearch):
    """Stochastic value gradients (Heess et al., 2015), for a `Simulator` with ``Box`` actions.

    With the simulator's noise held fixed, the return of an episode is a smooth function of the
    weights. SVG computes its gradient by backpropagation through the simulator, the policy and the
    policy's memory. This finds precise gains, even for a policy with many inputs. The reward must
    vary smoothly with the state or the action: a constant reward for each step survived gives no
    gradient.

    Your own simulator is differentiated by finite differences, and every evaluation counts as a
    step of the budget. A `~sklpg.simulators.LearnedSimulator` that has selected its lagged
    regression provides exact derivatives, which is many times faster, unless it has an angle or a
    turning frame. With exact derivatives, episodes never terminate early. They also allow on/off
    actions such as ``Discrete(2)``, which are treated as continuous during training.

    If the learned simulator has selected its neural networks, a policy without memory is trained on
    short rollouts of ten steps, and a critic estimates the return after them (Hafner et al., 2020).
    The policy's features are then fitted to the logged observations, and the observation itself is
    added to them.

    Parameters
    ----------
    step_size : float
        How much the first gradient step of each update changes the actions, as a fraction of half
        the action range.
    n_episodes : int or "auto"
        The number of simulated episodes, with fixed noise, on which each update is computed.
        ``"auto"`` is 48, or fewer on a :ref:`small budget <budgets>`. It does not apply to the
        short rollouts on a neural-network model.
    n_gradients : int or "auto"
        The approximate number of gradient evaluations per update. ``"auto"`` is 20, or fewer on a
        small budget.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - L-BFGS in whitened coordinates, and the short rollouts. An update is then one step of
      ``step_size`` times the gradient, as in the paper's SVG(∞).
    - Cutting the simulated episodes short for as long as the policy lets the plant run away.

    Even with ``published=True``, the policy is deterministic, and the trajectories are generated by
    the simulator. The paper instead infers the noise of real episodes, and differentiates along
    those. For that, use ``Dyna(SVG())``, whose lagged regression replays the inferred noise.

    References
    ----------
    - Heess, Wayne, Silver, Lillicrap, Tassa and Erez (2015). Learning continuous control policies
      by stochastic value gradients. NIPS 28.
    - Hafner, Lillicrap, Ba and Norouzi (2020). Dream to control: learning behaviors by latent
      imagination. ICLR.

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
