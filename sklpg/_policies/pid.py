"""A PID controller, with the parameters that a PLC has."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from sklearn.base import BaseEstimator

from .._declared import settings_of
from .._parameters import FINITE, NON_NEGATIVE, POSITIVE, Rule
from .._storage import PublicName
from .signals import COMPONENT, SET_POINT

GAINS = "kp", "ti", "td"


class PID(PublicName, BaseEstimator):
    """A PID controller in the standard form, as a PLC has it.

    Pass it as the ``policy`` of `AutoPolicy`, or of a method that searches in parameter space, to
    tune ``kp``, ``ti`` and ``td``. Each keeps its sign, and a term that is off stays off. The tuned
    controller is the estimator's ``law_``. A list of PIDs drives several actions, one each.

    A PID also runs by itself in `rollout`, `evaluate`, `robustness` and `Controller`, and the
    functions of `sklpg.export` take it. :doc:`/pid` gives its equations, and the conversions from
    other forms.

    Parameters
    ----------
    measurement : int or str, default=None
        The position or the name of the measured component of the observation.
    set_point : int, str, float or PID, default=None
        The position or the name of another component, or a constant if it is a ``float``. Another
        PID makes a cascade: the output of that outer loop is the set point of this one.
    error : int or str, default=None
        In the place of the two above, a component that is the set point less the measurement. The
        derivative then acts on this error.
    kp : float
        The gain. It is negative if a larger action lowers the measurement.
    ti : float, default=inf
        The integral time, in the units of ``dt``. Infinity turns the integral off.
    td : float, default=0
        The derivative time, in the units of ``dt``. 0 turns the derivative off.
    dt : float
        The time from one step to the next.
    bias : float, default=0
        A constant that is added to the output.
    set_point_weight : float, default=1
        The factor on the set point in the proportional term. Below 1, a step of the set point
        gives a gentler kick.
    filter : float, default=10
        The derivative passes a low-pass filter whose time constant is ``td / filter``.
    limits : pair, default=None
        The lowest and the highest output, of which either may be None. By default they are the
        bounds of the action, and an outer loop has none.
    bounds : dict, default=None
        The range within which a parameter is tuned, as in ``{"kp": (1, 5), "ti": (20, None)}``.
        Equal bounds fix it.

    Examples
    --------
    >>> from sklpg import PID, Controller
    >>> controller = Controller(PID(measurement=0, set_point=50.0, kp=2.0, ti=10.0, dt=1.0))
    >>> controller([45.0]), controller([45.0])
    (array([11.]), array([12.]))

    In this cascade, a slow loop on a level gives the set point of a quick loop on a flow:

    >>> level = PID(measurement="level", set_point="wanted", kp=2.0, ti=60.0, dt=1.0)
    >>> flow = PID(measurement="flow", set_point=level, kp=0.5, ti=5.0, dt=1.0, limits=(0, 100))
    """

    def __init__(
        self,
        *,
        measurement: int | str | None = None,
        set_point: Any = None,
        error: int | str | None = None,
        kp: float,
        ti: float = math.inf,
        td: float = 0,
        dt: float,
        bias: float = 0,
        set_point_weight: float = 1,
        filter: float = 10,
        limits: Any = None,
        bounds: Any = None,
    ) -> None:
        self.measurement, self.set_point, self.error = measurement, set_point, error
        self.kp, self.ti, self.td, self.dt = kp, ti, td, dt
        self.bias, self.set_point_weight, self.filter = bias, set_point_weight, filter
        self.limits, self.bounds = limits, bounds


@settings_of.register
def _(pid: PID) -> dict[str, Any]:
    """The position 1 equals the constant 1.0, but means something else."""
    return pid.get_params(deep=False) | {"is_constant": isinstance(pid.set_point, float)}


def is_pid(policy: Any) -> bool:
    """Tell whether it is a PID, or a list of them."""
    each = policy if isinstance(policy, list | tuple) else [policy]
    return bool(each) and all(isinstance(x, PID) for x in each)


def cascades_of(law: Any) -> list[list[PID]]:
    """Check a PID or a list of them, and return the loops behind each action, outermost first."""
    cascades = []
    for pid in law if isinstance(law, list | tuple) else [law]:
        cascades.append(cascade := [pid])
        while isinstance(outer := cascade[0].set_point, PID):
            if any(outer is x for x in cascade):
                raise ValueError("A PID cannot be its own set point. Give it another one.")
            cascade.insert(0, outer)
        for each in cascade:
            _check(each)
    return cascades


def ends_of(pair: Any) -> tuple[float, float]:
    """Return the ends of a range, in which None stands for no end."""
    low, high = (None, None) if pair is None else pair
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def bounds_of(pid: PID) -> list[tuple[float, float]]:
    """Return the range that the user allows each of the `GAINS`."""
    bounds = {name.lower(): x for name, x in (pid.bounds or {}).items()}
    return [ends_of(bounds.get(name)) for name in GAINS]


def _is_range(x: Any) -> bool:
    if isinstance(x, str | Mapping | set) or not hasattr(x, "__len__") or len(x) != 2:
        return False
    try:
        low, high = ends_of(x)
    except (TypeError, ValueError):
        return False
    return low <= high and low < math.inf and high > -math.inf


def _are_bounds(x: Any) -> bool:
    return isinstance(x, Mapping) and all(str(k).lower() in GAINS and _is_range(x[k]) for k in x)


_RULES = {
    "measurement": COMPONENT.or_none(),
    "set_point": Rule(
        f"a PID, or {SET_POINT.text}", lambda x: isinstance(x, PID) or SET_POINT.accepts(x)
    ).or_none(),
    "error": COMPONENT.or_none(),
    "kp": FINITE,
    "ti": Rule(
        "a number above 0, or float('inf') to turn the integral off",
        lambda x: POSITIVE.accepts(x) or (isinstance(x, Real) and x == math.inf),
    ),
    "td": NON_NEGATIVE,
    "dt": POSITIVE,
    "bias": FINITE,
    "set_point_weight": FINITE,
    "filter": POSITIVE,
    "limits": Rule("a pair (low, high), with the lower one first", _is_range).or_none(),
    "bounds": Rule(
        "a dict from 'kp', 'ti' or 'td' to a pair (low, high), with the lower one first",
        _are_bounds,
    ).or_none(),
}


def _check(pid: PID) -> None:
    for name, rule in _RULES.items():
        rule.check(f"PID's {name}", getattr(pid, name))
    given = [x for x in ("measurement", "set_point", "error") if getattr(pid, x) is not None]
    if given not in (["measurement", "set_point"], ["error"]):
        raise ValueError(
            "A PID needs both measurement= and set_point=, or else error= alone; got "
            f"{' and '.join(given) or 'none of them'}."
        )
    if pid.error is not None and pid.set_point_weight != 1:
        raise ValueError(
            "set_point_weight needs the set point apart from the measurement, and error= has only "
            "their difference. Give measurement= and set_point=, or leave the weight at 1."
        )
