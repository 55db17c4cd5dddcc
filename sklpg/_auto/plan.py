"""The candidates for a task, in the order in which they are worth a try, and why."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._algorithms.ars import ARS
from .._algorithms.cmaes import CMAES
from .._algorithms.npg import NPG
from .._algorithms.sarsa import SARSA
from .._learned.dyna import Dyna
from .._learned.rounds import ACCURATE, ENOUGH_ALONE
from .._policies import Memory
from ..critics import RidgeCritic
from .settings import chooses_memory
from .survey import Survey

SMALL_BUDGET = 50_000  # up to here steps are dear, and beyond it seconds are
MODEL_TURN = 4000  # real steps, too few for Dyna to give its model up by itself
FEW_WEIGHTS = 40  # which a search by whole returns can handle from nothing
_POOR = 0.3  # the error past which a model's policy is a worse start than none
_LONG_EPISODE = 500  # steps
_FEW_COMPONENTS = 8  # which bumps can cover


class Candidate(NamedTuple):
    estimator: Any
    reason: str
    first_length: int | None = None  # at which the episodes of its first turn are cut


def candidates_for(survey: Survey, auto: Any) -> Iterator[Candidate]:
    """A generator, so that a finding costs nothing if an earlier candidate ends the fit."""
    memory, is_small = memory_for(survey, auto), auto.total_steps <= SMALL_BUDGET
    is_compact = (survey.size + 1) * survey.n_outputs <= FEW_WEIGHTS and not survey.is_discrete

    if survey.is_discrete and survey.log.actions.is_discrete and not is_small:
        table = SARSA(step_size=0.5, trace_decay=0.3, epsilon=0.1)
        # Without an intercept, an action that is untried in a state keeps its hopeful value of 0.
        table.set_params(memory=memory, fit_intercept=auto.initial_policy is not None)
        yield Candidate(table, "the states are few enough for a table of values")
    wants_a_model = is_small and survey.can_be_modelled
    model_waits = wants_a_model and _does_better_without_a_model(survey, auto)
    if wants_a_model and not model_waits:
        yield Candidate(on_a_model(survey, auto), "the budget says that steps are dear")
    elif has_a_quick_model(survey, auto):
        reason = f"a model misses only {survey.error:.1%} of a step, and is quicker than the task"
        yield Candidate(on_a_model(survey, auto), reason)
    if is_compact and survey.is_flat:
        yield by_returns(survey, auto, "no state paid more than another, so it compares returns")
    yield Candidate(gradient(survey, is_small, memory=memory), "it learns from every step")
    if model_waits:
        yield Candidate(on_a_model(survey, auto), "the model is poor, but steps are dear")
    if is_compact and not survey.is_flat:
        yield by_returns(survey, auto, "whole returns show what pays only much later")
    if features := features_for(survey):
        estimator: Any = gradient(survey, is_small, features=features, memory=memory)
        if _is_sparse(survey) and not is_small and auto.initial_policy is None:
            estimator = ARS(features=features, radius=1.0, n_directions=6, memory=memory)
        yield Candidate(estimator, "a linear policy may not be enough")
    if chooses_memory(auto) and memory is None:
        past = Memory(n_observations=4, n_actions=1) if survey.is_discrete else "pid"
        yield Candidate(gradient(survey, is_small, memory=past), "some state may be hidden")


def by_returns(survey: Survey, auto: Any, reason: str) -> Candidate:
    """A wide search. A controller that the user gives may have an intercept, and needs care."""
    wide: Any = {"radius": 2.0, "fit_intercept": not survey.is_centred}
    search = CMAES(memory=memory_for(survey, auto), **wide if auto.initial_policy is None else {})
    # Where every part of an episode pays and none ends it, a third ranks policies about as well.
    is_steady = not (survey.is_flat or survey.terminates or auto.cost_limit is not None)
    is_cut = is_steady and survey.horizon >= _LONG_EPISODE
    return Candidate(search, reason, survey.horizon // 3 if is_cut else None)


def has_a_quick_model(survey: Survey, auto: Any) -> bool:
    """Whether seconds are dear, and a model would save some."""
    is_slow = auto.total_steps > SMALL_BUDGET and not (survey.is_batched or survey.is_discrete)
    return is_slow and survey.error < ACCURATE


def _does_better_without_a_model(survey: Survey, auto: Any) -> bool:
    return auto.total_steps > ENOUGH_ALONE and not survey.is_discrete and survey.error > _POOR


def memory_for(survey: Survey, auto: Any) -> Any:
    if chooses_memory(auto):
        return "pid" if survey.past_helps else None
    return auto.memory


def _is_sparse(survey: Survey) -> bool:
    return survey.is_flat and not survey.terminates


def features_for(survey: Survey) -> str | None:
    return None if survey.is_discrete else "rbf" if survey.size <= _FEW_COMPONENTS else "fourier"


def on_a_model(survey: Survey, auto: Any, bumps: bool = True) -> Dyna:
    """The past may help a model and not a policy, so where there is a choice both compete."""
    memory = memory_for(survey, auto)
    memories = [None, memory] if chooses_memory(auto) and memory else [memory]
    methods = [NPG] if survey.is_discrete else [NPG, CMAES]
    estimators = [method(memory=each) for each in memories for method in methods]
    if bumps and features_for(survey) == "rbf":
        bumpy = ARS(radius=1.0) if _is_sparse(survey) else NPG()
        estimators.insert(1, bumpy.set_params(features="rbf", memory=memories[0]))
    return Dyna(estimators)


def gradient(survey: Survey, is_small: bool, **form: Any) -> NPG:
    """On a large budget NPG's defaults creep. These settings stride, on a steadier critic."""
    if is_small or survey.is_discrete:
        return NPG(**form)
    if not survey.terminates:  # so there is no far-off ending to foresee
        return NPG(step_size=0.08, **form)
    gamma = round(float(np.clip(1 - 5 / survey.horizon, 0.95, 0.995)), 3)  # a fifth of an episode
    damping = 2.0 if survey.log.actions.n_numeric else 0.3
    steady: Any = {
        "gamma": gamma,
        "gae_lambda": 0.9,
        "damping": damping,
        "critic": RidgeCritic(alpha=0.3),
    }
    return NPG(step_size=0.08, **steady, **form)


def refiners(leader: Any, is_modelled: bool, survey: Survey, total_steps: int) -> list[Candidate]:
    """What may get more out of the best policy so far."""
    form = {name: getattr(leader, name) for name in ("features", "memory")}
    if isinstance(leader, SARSA):
        return []
    is_small, refiners = total_steps <= SMALL_BUDGET, []
    if is_small and _is_sparse(survey) and survey.can_be_modelled and not is_modelled:
        reason = "the best policy can show a model where the reward is"
        refiners.append(Candidate(Dyna([NPG(**form), CMAES(**form)]), reason))
    if is_modelled or not isinstance(leader, NPG):
        refiners.append(Candidate(NPG(**form), "it learns from every real step"))
    is_compact = leader.features == "linear" and leader.coef_.size <= FEW_WEIGHTS
    if is_compact and (is_modelled or not isinstance(leader, CMAES)):
        refiners.append(Candidate(CMAES(**form), "it polishes without noise in the actions"))
    return refiners
