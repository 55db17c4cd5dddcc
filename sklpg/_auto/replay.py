"""Whether the gains that were told have produced the trace."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from .._experience import Log
from .._models.excitation import resolution_of
from .._models.steps import applied_in
from .._policies import Policy, TunedFunction, TunedPID
from .._policies.loops import Loops
from .._policies.pid import GAINS
from .._utils import Array
from .paths import replayed
from .region import action_unit

_MOST_STEPS, _MOST_EPISODES, _MOST_NUMBERS = 500, 10, 100
_SECONDS = 1e-3, 1, 60, 3600  # in a millisecond, and so on
_CLEARLY = 4  # times less squared error, with which other gains must explain the actions
# A gain is wrong if it is off by more than rounding would make it, and that moves the actions.
_ROUNDED, _NOTICEABLE = 0.15, 0.02  # shares of the gain, and of the actions' spread


class _Law(NamedTuple):
    numbers: Array
    bounds: Any
    outputs: Callable[[Log], Callable[[Array], Array]]  # on a log's observations, for some numbers
    describe: Callable[[Array], str]


def check_replay(policy: Policy, log: Log) -> None:
    """Refuse a policy that has clearly not produced the episodes."""
    if found := mismatch(policy, log):
        raise ValueError(
            f"{found} Nothing was recorded, so tell them again with the gains that ran. If those "
            "were right, check the period of the rows and the form of the law, or tell the "
            "episodes without a policy."
        )


def period_against(policy: Policy, log: Log) -> str:
    """Name both periods if the log's is not a PID's ``dt`` in any usual unit of time."""
    if not (isinstance(policy, TunedPID) and log.period):
        return ""
    (period, unit), dt = log.period, policy.loops.every[0].dt
    counts_rows = period == 1 and unit != "seconds"
    if counts_rows or np.isclose(period / dt, _SECONDS, rtol=0.1, atol=0).any():
        return ""
    return (
        f"The episodes have a row every {period:g} {unit}, and the PID has dt={dt:g}. Each row "
        "counts as one step of the PID, so set dt to the period of the rows."
    )


def mismatch(policy: Policy, log: Log) -> str:
    """Name the gains that explain the logged actions far better than the policy, if any do.

    A test signal, rounding and a sum that was running already are no such evidence.
    """
    batch = log.batch.select(np.arange(len(log.batch.starts))[:_MOST_EPISODES])
    log = replace(log, batch=batch.shortened(np.minimum(batch.lengths, _MOST_STEPS)))
    if log.actions.groups or batch.log_prob is not None or not (laws := _laws_of(policy)):
        return ""
    left_of = _projection(policy, log, actions := applied_in(log, log.batch))
    law = min(laws, key=lambda x: np.sum(left_of(actions - x.outputs(log)(x.numbers)) ** 2))
    outputs, is_free = law.outputs(log), law.bounds[0] < law.bounds[1]
    left = left_of(actions - (told := outputs(law.numbers)))
    if len(left) <= 3 * is_free.sum() or not is_free.any():
        return ""
    rng, steps = np.random.default_rng(0), resolution_of(log.batch.obs, _measured(policy))
    obs = log.batch.obs + steps * rng.uniform(-0.5, 0.5, log.batch.obs.shape)
    moved = law.outputs(replace(log, batch=replace(log.batch, obs=obs)))(law.numbers) - told
    moved += resolution_of(actions, True) * rng.uniform(-0.5, 0.5, actions.shape)
    floor = np.mean(left_of(moved) ** 2) + _NOTICEABLE**2 / _CLEARLY
    if np.mean(left**2) <= _CLEARLY * floor:
        return ""
    numbers = _better_numbers(law, lambda x: left_of(actions - outputs(x)), floor)
    if numbers is None:
        return ""
    given, found = map(law.describe, (law.numbers, numbers))
    period = f", with a row every {log.period[0]:g} {log.period[1]}," if log.period else ""
    return f"These episodes were not run with {given}. Their actions{period} fit {found}."


def _better_numbers(law: _Law, errors: Callable[[Array], Array], floor: float) -> Array | None:
    """Return the numbers with the least errors, if they clearly differ and clearly do better."""
    is_free = law.bounds[0] < law.bounds[1]

    def with_free(free: Array) -> Array:
        numbers = law.numbers.copy()
        numbers[is_free] = free
        return numbers

    own, bounds = law.numbers[is_free], np.array(law.bounds)[:, is_free]
    options = {"bounds": bounds, "x_scale": "jac", "method": "dogbox", "max_nfev": 50}
    fit = least_squares(lambda free: errors(with_free(free)), own, **options)
    gaps = np.abs(fit.x - own)
    is_off = gaps > _ROUNDED * np.maximum(np.abs(fit.x), np.abs(own))
    is_off &= gaps * np.sqrt(np.mean(fit.jac**2, axis=0)) > _NOTICEABLE
    does_better = np.mean(errors(law.numbers) ** 2) > _CLEARLY * (np.mean(fit.fun**2) + floor)
    return with_free(fit.x) if is_off.any() and does_better else None


def _projection(policy: Policy, log: Log, actions: Array) -> Callable[[Array], Array]:
    """Return the function that keeps the gaps between limits, less what unknown sums explain.

    A controller may hold its sums at a limit by a rule of its own, so each stretch gets its own
    constant. In a cascade, the outer sum adds a ramp.
    """
    low, high, is_nested = log.actions.low, log.actions.high, [False] * actions.shape[1]
    if isinstance(policy, TunedPID):
        low, high = np.transpose([(x[-1].low, x[-1].high) for x in policy.loops.cascades])
        is_nested = [len(x) > 1 for x in policy.loops.cascades]
    at_limit = (actions <= low) | (actions >= high)
    for is_extreme in actions == actions.min(axis=0), actions == actions.max(axis=0):
        at_limit |= is_extreme & (is_extreme.sum(axis=0) > 1)  # a table need not know its limits
    stretches = ((log.batch.t == 0) | at_limit.any(axis=1)).cumsum()
    rows, unit = np.flatnonzero(~at_limit.any(axis=1)), action_unit(log)
    _, stretches, sizes = np.unique(stretches[rows], return_inverse=True, return_counts=True)

    def centred(x: Array) -> Array:
        return x - (np.bincount(stretches, x) / sizes)[stretches]

    def left_of(gaps: Array) -> Array:
        ramp, parts = centred(1.0 * rows), []
        for column, has_ramp in zip((gaps[rows] / unit).T, is_nested):
            slopes = np.bincount(stretches, column * ramp) / (
                np.bincount(stretches, ramp**2) + 1e-9
            )
            parts.append(centred(column) - has_ramp * slopes[stretches] * ramp)
        return np.concatenate(parts)

    return left_of if len(rows) else lambda gaps: np.empty(0)


def _measured(policy: Policy) -> Array:
    """Tell which components of the observation are known to come from a sensor."""
    columns = [x.column for x in policy.loops.every] if isinstance(policy, TunedPID) else []
    return np.isin(np.arange(policy.source.size), columns)


def _laws_of(policy: Policy) -> list[_Law]:
    """An outer loop's limits are of no use in a replay if its integral did not start from 0."""
    if isinstance(policy, TunedPID):
        return [_of_a_pid(policy, policy.loops.without_limits(x)) for x in (False, True)]
    policy = replace(policy, masked=False)
    if isinstance(policy, TunedFunction):
        return [_of_a_function(policy)]
    if policy.features is not None or policy.weights.size > _MOST_NUMBERS:
        return []
    coef = policy.actor().coef.T

    def outputs(log: Log) -> Callable[[Array], Array]:
        terms = log.seen_by(policy).obs
        return lambda x: terms @ x.reshape(coef.shape).T

    bounds = np.outer([-np.inf, np.inf], np.ones(coef.size))
    return [
        _Law(coef.ravel(), bounds, outputs, lambda x: f"the gains {_listed(x.reshape(coef.shape))}")
    ]


def _of_a_function(policy: TunedFunction) -> _Law:
    def outputs(log: Log) -> Callable[[Array], Array]:
        terms = log.seen_by(policy).obs
        return lambda x: replace(policy.actor(), thetas=x[None]).outputs(terms)

    return _Law(
        policy.own_numbers, (policy.low, policy.high), outputs, lambda x: f"theta={_listed(x)}"
    )


def _of_a_pid(policy: TunedPID, loops: Loops) -> _Law:
    """Its numbers are ``kp``, ``kp / ti`` and ``td`` of each loop, so that any term may be off."""

    def flipped(x: Array) -> Array:
        kp, other, td = x.reshape(-1, len(GAINS)).T
        ratio = np.divide(kp, other, out=np.full(len(kp), np.inf), where=kp * other != 0)
        return np.column_stack([kp, ratio, td])

    def describe(numbers: Array) -> str:
        rows = flipped(numbers)
        rows[:, 2] *= rows[:, 2] > [_NOTICEABLE * loop.dt for loop in loops.every]
        each = (", ".join(f"{name}={gain:.3g}" for name, gain in zip(GAINS, row)) for row in rows)
        return " and then ".join(each)

    def outputs(log: Log) -> Callable[[Array], Array]:
        return lambda x: replayed(loops, flipped(x)[None], log.batch)[0]

    kp, ti, td = policy.gains.T
    numbers = np.column_stack([kp, kp / ti, td]).ravel()
    bounds = np.resize([-np.inf, -np.inf, 0], len(numbers)), np.full(len(numbers), np.inf)
    return _Law(numbers, bounds, outputs, describe)


def _listed(x: Array) -> str:
    return np.array2string(x, separator=", ", formatter={"float": "{:.3g}".format}).replace(
        "\n", ""
    )
