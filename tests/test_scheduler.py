"""Who gets the next real steps, on records that are written by hand."""

from types import SimpleNamespace as Fake

import numpy as np
import pytest

from sklpg import NPG, LearnedSimulator
from sklpg._auto.on_model import OnModel
from sklpg._auto.on_task import OnTask
from sklpg._auto.record import Record
from sklpg._auto.scheduler import Scheduler
from sklpg._judge import Candidate, Forecast

ON_MODEL, ON_TASK = OnModel([NPG()]), OnTask(NPG())


def scheduler(total_steps, model_error=0.3):
    """For episodes of 100 steps, so that a turn on the task takes 10,000."""
    record = Record(np.random.default_rng(0))
    record.contenders = [Candidate(None, origin=ON_MODEL.name)]
    record.model = LearnedSimulator()
    record.model._learned = Fake(dynamics=Fake(error=model_error))
    budget, judge = Fake(left=total_steps), Fake(target=None)
    campaign = Fake(record=record, budget=budget, judge=judge, must_be_safe=False)
    task = Fake(total_steps=total_steps, trials=Fake(length=lambda: 100), envs=Fake(n_tasks=1))
    return Scheduler(campaign, task, [ON_MODEL, ON_TASK])


def misses_forgiven(scheduler):
    entry = scheduler.record.entry(ON_MODEL.name)
    while scheduler.next_proposer() is ON_MODEL and entry.n_misses < 20:
        entry.n_misses += 1
    return entry.n_misses


def test_computing_costs_nothing_where_steps_are_dear():
    assert misses_forgiven(scheduler(50_000)) == 20


def test_where_steps_are_cheap_an_accurate_model_is_forgiven_more_misses():
    # A first miss costs 0.15 * 950,000 steps times the error: 42,750 or 1,425.
    assert misses_forgiven(scheduler(1_000_000, model_error=0.3)) == 1
    assert misses_forgiven(scheduler(1_000_000, model_error=0.01)) == 3


def test_an_accurate_model_is_not_forgiven_once_the_task_has_taught_more():
    each = scheduler(1_000_000, model_error=0.01)
    each.record.leader.origin = ON_TASK.name
    assert misses_forgiven(each) == 1


def test_each_miss_on_the_task_doubles_the_steps_that_a_gain_is_expected_to_take():
    entry = (each := scheduler(100_000)).record.entry(ON_TASK.name)
    entry.since_gain, entry.n_misses = 20_000, 2
    assert each.cost_of_a_gain(ON_TASK) == 4 * 30_000


@pytest.mark.parametrize(
    "earlier, now, expected", [(10, 45, True), (10, 35, False), (97, 99, False), (np.nan, 9, False)]
)
def test_a_learner_is_catching_up_if_two_more_clear_rises_would_do(earlier, now, expected):
    each = scheduler(100_000)
    each.record.contenders = [
        Candidate(None, forecast=Forecast(100.0, 0.0, 0.0)),
        Candidate(None, start="nothing", forecast=Forecast(0.0, 0.0, 0.0)),
    ]
    assert each.is_catching_up(earlier, now) is expected
    each.judge.target = 1000.0  # beside which any of these rises is too small
    assert not each.is_catching_up(earlier, now)
