"""The policy that a campaign has to beat, and its first steps."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from .._base.estimator import holding
from .._base.extras import masks_to_apply
from .._base.start import is_controller
from .._experience import Log, Results
from .._judge import Candidate
from .._judge.judge import FEWEST_IN_A_BUDGET
from .._logs.episodes import as_log, episodes_of
from .._models.excitation import is_open_loop, logged_law
from .._models.long_runs import rejoined
from .._models.model import actor_of
from .._policies import Actor, ChainedActor, LinearActor, tuned
from .._policies.memory import as_memory
from .._predictor import policy_of, training_of
from .._running import actor_for, chain_of, has_state, own_policy, unwrap
from .._training.first_policy import coef_and_intercept, linear_controller
from .._utils import seeded_clone
from .campaign import Campaign
from .experiments import (
    FIRST_SHARE,
    N_PIECES,
    Stepped,
    feel_the_way,
    first_steps,
    long_experiment,
    run_briefly,
)
from .recipes import holding_numbers, law_of, seen_by
from .record import with_spaces

_CLEARLY_LESS = 0.97  # of a plain gain's error, for a logged controller to count as a PID


def take_first_steps(campaign: Campaign, excite: bool) -> None:
    """Run the start. For a model, go on with random actions, or with noise on a given start."""
    record, recipe, task = campaign.record, campaign.recipe, campaign.task
    if (log := as_log(recipe.initial_policy)) and not record.leader:
        log = log.like(task.envs.source, task.envs.actions)
        log = with_spaces(log, task.envs.source, task.envs.actions)
        task.check_spaces(log)
        results = record.add(Results.of(log.batch, record.time_limit), log)
        return hold_start(campaign, episodes_of(record.log), results)
    # An interrupted fit, or one that was saved without its steps, has a leader already.
    ran = record.leader or Candidate(None)
    actor = actor_of(policy_of(ran.policy)) if ran.policy else _actor_of_start(recipe, task.envs)
    has_start = recipe.initial_policy is not None or recipe.policy is not None
    is_given = ran.start != "nothing" if ran.policy else has_start
    try:
        share = 1 / FEWEST_IN_A_BUDGET if is_given else FIRST_SHARE  # since it may be the result
        task.within(
            share * task.total_steps, partial(task.play, actor, task.trials.new_seeds(1), ran)
        )
        # Under a cost limit, the first small changes of the start have to be excitation enough.
        if excite and record.log and not (is_given and recipe.cost_limit is not None):
            if is_given:
                noisy = Stepped.around(actor, task.envs.actions, record.log.batch.actions)
                run_briefly(task, noisy, first_steps(task))
            else:  # with a target, a fit may be over long before a tenth of its budget
                n_steps = (long_experiment if campaign.judge.target is None else first_steps)(task)
                feel_the_way(task, actor, n_steps, n_steps / N_PIECES)
    finally:
        if record.log and not record.leader:
            hold_start(campaign, initial_of(recipe), ran.results)


def initial_of(recipe: Any) -> Any:
    """Return the user's ``initial_policy``, unless a law has a start of its own."""
    return recipe.initial_policy if recipe.policy is None else None


def hold_start(campaign: Campaign, initial: Any, results: Results) -> None:
    """Make a contender of the controller that ran these episodes, or else of its imitation."""
    record, recipe, actions = campaign.record, campaign.recipe, campaign.record.log.actions
    is_the_same, had_a_controller = False, True
    if initial is None and recipe.policy is None:
        size = seen_by(recipe, record.log.observations, actions).observations.size
        weights = np.zeros((actions.size, size)), actions.zero * bool(recipe.fit_intercept)
        start = Candidate(as_estimator(campaign, weights), "doing nothing", "nothing")
    elif recipe.policy is not None:
        estimator = initial or holding_numbers(law_of(campaign).own_numbers, campaign)
        start = Candidate(estimator, "the start", "given")
    elif (log := as_log(initial)) and recipe.features == "linear" and not actions.groups:
        estimator, is_the_same, had_a_controller = _logged_controller(campaign, log)
        start = Candidate(estimator, "the start", "given")
    else:
        start = Candidate(as_estimator(campaign, initial), "the start", "given")
    if recipe.policy is not None or is_exact(initial) or is_the_same:
        start.results = results
    elif had_a_controller:
        record.controller = Candidate(None, results=results)
    record.contenders.append(start)
    campaign.update_report()


def _logged_controller(campaign: Campaign, log: Log) -> tuple[Any, bool, bool]:
    """An estimator that acts as it did, whether it does so exactly, and whether there was one.

    A log of step tests had no controller, so that one holds their mean action.
    """
    record, recipe = campaign.record, campaign.recipe
    log = rejoined(log.like(record.log.observations, record.log.actions))
    memory, centred = recipe.memory, bool(recipe.fit_intercept)
    law = logged_law(log, as_memory(memory), centred)
    if is_a_step_test := is_open_loop(log):
        law = law._replace(
            coef=0 * law.coef, intercept=log.batch.actions.mean(0) * centred, is_exact=False
        )
    elif campaign.chooses_memory and not law.is_exact:
        pid = logged_law(log, as_memory("pid"), centred)
        memory, law = ("pid", pid) if pid.error < _CLEARLY_LESS * law.error else (memory, law)
    estimator = seeded_clone(recipe, record.rng).set_params(memory=memory, initial_policy=law[:2])
    return holding(estimator, episodes_of(record.log)), law.is_exact, not is_a_step_test


def is_exact(initial: Any) -> bool:
    """Whether an estimator can hold this controller as it is."""
    if is_controller(initial):
        return own_policy(initial) is not None and not chain_of(initial)[1]
    return not as_log(initial)


def as_estimator(campaign: Campaign, initial: Any, trial: Any = None) -> Any:
    """A fitted estimator that acts as ``initial`` does, as far as it can.

    Weights are for the memory of the ``trial``, if they have as many columns as that.
    """
    log, recipe = campaign.record.log, seeded_clone(campaign.recipe, campaign.record.rng)
    if is_controller(initial) and is_exact(initial):
        estimator = deepcopy(unwrap(initial)[0])
        policy_of(estimator).check_fits(log.observations, log.actions)
        training = training_of(estimator)
        is_masked = masks_to_apply(recipe, episodes_of(log)) == "required"
        training.active.masked = training.policy.masked = is_masked
        return estimator.set_params(mask_actions=recipe.mask_actions)
    if is_controller(initial) and (has_state(initial) or own_policy(initial)):
        initial = episodes_of(log)  # its actions depend on more than the observation
    if (
        hasattr(trial, "coef_")
        and is_exact(initial)
        and coef_and_intercept(initial)[0].shape == trial.coef_.shape
    ):
        recipe.set_params(memory=trial.memory)
    return holding(recipe.set_params(initial_policy=initial), episodes_of(log))


def _actor_of_start(recipe: Any, envs: Any) -> Actor:
    initial, seen = recipe.initial_policy, seen_by(recipe, envs.source, envs.actions)
    if recipe.policy is not None:
        (law := tuned(recipe.policy, seen.observations, seen.actions)).check_start()
        actor = law.actor()
    elif initial is None:
        zeros = np.zeros((envs.source.size, envs.actions.size))
        return LinearActor(envs.actions, None, zeros, envs.actions.zero)
    elif is_controller(initial):
        return actor_for(initial, envs, True)
    else:
        actor = linear_controller(seen, initial)
    return ChainedActor(actor, None, seen.terms)
