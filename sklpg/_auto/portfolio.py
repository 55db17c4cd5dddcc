"""What AutoPolicy tries, in one table."""

from collections.abc import Callable
from typing import Any

from .._algorithms.cmaes import CMAES
from .._algorithms.npg import NPG
from .._algorithms.sarsa import SARSA
from .._algorithms.svg import SVG
from .._models.learned import fits_a_table
from .._models.simulator import MOST_MODELLED
from .._training.learner import is_real
from ..features import FourierFeatures
from .campaign import Campaign
from .designer import Designer
from .on_model import OnModel, OnNetworks
from .on_task import OnTask
from .probes import Probe
from .proposer import Proposer
from .regulator import Regulator
from .tuner import Tuner

_MOST_FOR_RBF = 8  # components that RBF features can cover
# With so many steps, NPG can afford the discount of Rajeswaran et al. (2017).
_MANY_STEPS, _LONG_VIEW = 300_000, 0.995


def portfolio(traits: dict[str, bool], adapt: Callable[[Any], Any]) -> list[Proposer]:
    """Return the proposers whose needs the ``traits`` meet, in their order among equal costs.

    ``adapt`` gives an estimator the settings of the task.
    """

    def those(*rows: tuple[Any, str]) -> list[Any]:
        return [x for x, needs in rows if all([traits[y] for y in needs.split(", ")])]

    def on_task(estimator: Any, **options: Any) -> OnTask:
        if isinstance(estimator, NPG) and traits["many steps"]:
            estimator.set_params(gamma=_LONG_VIEW)
        return OnTask(adapt(estimator), **options)

    by_gradients = [adapt(SVG()), adapt(SVG(features=FourierFeatures(256, length_scale=0.9)))]
    by_samples = those(
        (NPG(), "weights"),
        (NPG(features="rbf"), "weights, few numbers, trials"),
        (CMAES(), "numbers"),
        (NPG(memory="pid"), "may remember"),
        (CMAES(memory="pid"), "numbers, may remember"),
    )
    quick = those(
        (Designer(), "weights, unconstrained"),
        (OnNetworks(by_gradients), "weights, unconstrained, real actions, numbers"),
    )
    table = SARSA(step_size=0.5, trace_decay=0.3, epsilon=0.1, fit_intercept=False)
    return those(
        (Tuner(), "model, local law"),
        (Probe(), "model, trials, no local law"),
        (Regulator(), "model, task, weights, unconstrained, only numbers, no memory"),
        *((x, "model") for x in quick),
        (OnModel(list(map(adapt, by_samples)), defers_to=quick), "model, no local law"),
        (on_task(table), "task, weights, table"),
        (on_task(NPG(), refines=True), "task, weights"),
        (on_task(NPG()), "task, weights"),
        (on_task(CMAES(), begins_short=True), "task, weights, numbers"),
        (on_task(NPG(features="rbf"), refines=True), "task, weights, few numbers"),
        (on_task(NPG(features="fourier"), refines=True), "task, weights, many numbers"),
        (on_task(NPG(features="rbf")), "task, weights, few numbers"),
        (on_task(NPG(memory="pid")), "task, may remember"),
        (on_task(CMAES()), "task, law"),
    )


def traits_of(campaign: Campaign) -> dict[str, bool]:
    """Tell what is true of the spaces, of the parameters, and of the call that is being made."""
    recipe, task, (observations, actions) = campaign.recipe, campaign.task, campaign.spaces
    is_discrete = bool(observations.fixed_std.all() and not observations.unit)
    is_small = observations.size + actions.size <= MOST_MODELLED
    return {
        "local law": campaign.tunes_a_law,
        "no local law": not campaign.tunes_a_law,
        "task": bool(task),
        "trials": not campaign.is_on_logs,  # which show if features exploit the model's errors
        "model": not task
        or (task.width == 1 and (is_small or fits_a_table(observations, actions))),
        "many steps": campaign.budget.limit >= _MANY_STEPS,
        "law": recipe.policy is not None,
        "weights": recipe.policy is None,  # are to be learned, and not the numbers of a user's law
        "unconstrained": recipe.cost_limit is None and not campaign.is_masked,
        "real actions": is_real(actions.space),
        "numbers": not is_discrete or recipe.policy is not None,  # observed, or in a law
        "only numbers": not observations.fixed_std.any(),  # and no categories
        "few numbers": not is_discrete and observations.size <= _MOST_FOR_RBF,
        "many numbers": not is_discrete and observations.size > _MOST_FOR_RBF,
        "table": is_discrete and actions.is_discrete and recipe.initial_policy is None,
        "may remember": campaign.chooses_memory,
        "no memory": recipe.memory is None,
    }
