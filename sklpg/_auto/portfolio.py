"""What AutoPolicy tries, in one table."""

from typing import Any, NamedTuple

from .._algorithms.cmaes import CMAES
from .._algorithms.npg import NPG
from .._algorithms.sarsa import SARSA
from .._algorithms.svg import SVG
from .._models.learned import fits_a_table
from .._policies import Memory
from .._training.learner import are_switches, is_real
from ..features import FourierFeatures

_MOST_MODELLED = 40  # numbers in an observation and an action
_MOST_FOR_RBF = 8  # components that RBF features can cover


class Row(NamedTuple):
    where: str  # "model", "task", or "leader": on the task, from the leader
    estimator: Any
    needs: str = ""  # traits of the task


def portfolio() -> list[Row]:
    """In the order in which they are tried."""
    # It also gets the actions that a dead time still holds back, once the model has found one.
    long = Memory(sums=True, differences=True, n_observations=3, n_actions=4)
    return [
        Row("model", SVG(), "gradients"),
        Row("model", SVG(memory="pid"), "gradients, may remember"),
        Row("model", SVG(memory=long), "gradients, may remember"),
        Row("model", SVG(features=FourierFeatures(256, length_scale=0.9)), "gradients, numbers"),
        Row("model", NPG()),
        Row("model", NPG(features="rbf"), "few numbers"),
        Row("model", CMAES(), "numbers"),
        Row("model", NPG(memory="pid"), "may remember"),
        Row("model", CMAES(memory="pid"), "may remember"),
        Row(
            "task", SARSA(step_size=0.5, trace_decay=0.3, epsilon=0.1, fit_intercept=False), "table"
        ),
        Row("leader", NPG()),
        Row("task", NPG()),
        Row("leader", CMAES(), "numbers"),
        Row("task", CMAES(), "numbers"),
        Row("task", NPG(features="rbf"), "few numbers"),
        Row("task", NPG(features="fourier"), "many numbers"),
        Row("task", NPG(memory="pid"), "may remember"),
    ]


def rows_for(
    observations: Any, actions: Any, may_remember: bool, has_start: bool, may_follow_gradients: bool
) -> list[Row]:
    """Those whose needs the spaces and the parameters meet."""
    is_discrete = bool(observations.fixed_std.all() and not observations.unit)
    traits = {
        "": True,
        "numbers": not is_discrete,
        "few numbers": not is_discrete and observations.size <= _MOST_FOR_RBF,
        "many numbers": not is_discrete and observations.size > _MOST_FOR_RBF,
        "table": is_discrete and actions.is_discrete and not has_start,
        "gradients": (is_real(actions.space) or are_switches(actions)) and may_follow_gradients,
        "may remember": may_remember,
    }
    return [row for row in portfolio() if all(traits[x] for x in row.needs.split(", "))]


def can_be_modelled(observations: Any, actions: Any) -> bool:
    return fits_a_table(observations, actions) or observations.size + actions.size <= _MOST_MODELLED
