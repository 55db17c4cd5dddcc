"""A linear policy, or the linear part of a learned model, as a python-control system."""

from typing import Any

import numpy as np

from .._models.inspection import OperatingPoint
from .._models.simulator import LearnedSimulator, learned_of
from .._parameters import POSITIVE
from .._utils import require
from ._program import Linear, Numbers, Program, Remember, Scale


def to_control(policy: Any, dt: float) -> Any:
    """Convert a linear policy or a learned model to a state-space system of python-control.

    It needs the optional dependency ``control``. A policy's system, which includes its memory, maps
    observations to actions with no change of sign. So close the loop with
    ``control.feedback(plant, law, sign=+1)``, and take margins from ``-law * plant``.

    The parts of the policy that are not linear are left out: the intercept, the clipping of
    actions, and anti-windup. The system starts at rest, as if all earlier observations had been 0.
    A `~sklpg.Controller` instead assumes that they were equal to the first observation.

    A constant set point in a `~sklpg.Memory` is left out like the intercept, since it moves no pole
    and no margin. So the inputs are deviations from an operating point at which that measurement is
    at its set point. To simulate the system, give it the measurement less the constant.

    A model's system maps actions to observations, as deviations from the point where its best
    episodes settled. It is a minimal realisation: set points, constant loads and other signals that
    the actions do not move have no state, and such an output is 0. If unmeasured loads acted
    on the episodes, the steady gain can be far off, even where the quicker response is right.

    Parameters
    ----------
    policy : estimator, PID or LearnedSimulator
        A fitted estimator, Pipeline or search with linear features or a `~sklpg.PID`, before which
        a ``StandardScaler`` may come. Or a PID by itself, with the inputs that it has in `to_c`. Or
        a fitted model, such as the ``simulator_`` of `~sklpg.AutoPolicy`. Its observations and
        actions must be real numbers.
    dt : float
        The time that one step of the environment takes.

    Returns
    -------
    system : control.StateSpace
        In discrete time. The observations are named ``y[i]``, and the actions ``u[i]``.

    Examples
    --------
    >>> from sklpg import NPG, Memory
    >>> from sklpg.export import to_control
    >>> policy = NPG(memory=Memory(sums=[1]), total_steps=2000).fit("Pendulum-v1")
    >>> law = to_control(policy, dt=0.05)
    >>> law.ninputs, law.nstates, law.noutputs
    (3, 1, 1)
    """
    POSITIVE.check("dt", dt)
    control = require("control", "control")
    if isinstance(policy, LearnedSimulator):
        return control.ss(*_of_model(policy), dt=float(dt), input_prefix="u", output_prefix="y")
    return control.ss(*_of_policy(policy), dt=float(dt), input_prefix="y", output_prefix="u")


def _of_model(simulator: LearnedSimulator) -> tuple[Any, ...]:
    learned = learned_of(simulator)
    if (structure := learned.dynamics.moves.structure) and structure.products.frame:
        raise ValueError(
            "In this model the actions' effect turns with an angle, so no one linear system "
            "describes it. Use sklpg.robustness, or fit on actions in the turning frame."
        )
    A, B, C = OperatingPoint(learned).linearised()
    return A, B, C, np.zeros((len(C), B.shape[1]))


def _of_policy(policy: Any) -> tuple[Any, ...]:
    program = Program.of(policy)
    is_linear = all(
        isinstance(x, Scale | Remember) or (isinstance(x, Linear) and not x.cosine)
        for x in program.stages
    )
    if not (is_linear and all(isinstance(x, Numbers) and not x.whole for x in program.parts)):
        raise ValueError(
            "to_control needs a linear policy, with real numbers as its observations and actions. "
            "Fit with features='linear', or use sklpg.robustness, which takes any policy."
        )
    before, gains = None, np.eye(program.observations.size)  # of the memory; and from there on
    for stage in program.stages:
        if isinstance(stage, Scale):
            gains = stage.factor[:, None] * gains
        elif isinstance(stage, Linear):
            gains = stage.coef @ gains
        elif isinstance(stage, Remember):
            before, gains = gains, np.eye(stage.terms.size)
    if pid := program.pid:
        A, B, C, D = pid.loops.linearised(pid.gains, len(gains))
        return (A, B @ gains, C, D @ gains) if len(A) else ([], [], [], D @ gains)
    if program.memory is None:
        return [], [], [], gains
    # terms = from_obs @ y + placing @ state, where the state is what the past adds to them.
    from_obs, from_last = (x.T for x in program.memory.terms.matrices())
    placing, from_obs = np.eye(len(from_last))[:, from_last.any(axis=1)], from_obs @ before
    keeping = placing.T @ from_last @ np.vstack([np.eye(len(placing)), gains])
    return keeping @ placing, keeping @ from_obs, gains @ placing, gains @ from_obs
