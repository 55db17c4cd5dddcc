"""A saved estimator loads with the parameters that its class has now, and keeps its rule."""

import pickle

import pytest
from saved.test_saved import SAVED

from sklpg import CMAES, NPG, REPS, RWR, ActorCritic, PoWER


def loaded(*names, formats=("format_",)):
    keys = [key for key in SAVED if key.split("-")[1] in names and key.startswith(formats)]
    found = [pickle.loads(SAVED[key]["pickle"]) for key in keys]
    assert found
    return found


def restored(cls, **public):
    estimator = object.__new__(cls)
    estimator.__setstate__({"format": 2, "public": public, "private": {}})
    return estimator


def test_removed_parameters_leave_no_attribute_behind():
    for estimator in loaded("CMAES", "PEGASUS"):
        names = {name for name in vars(estimator) if "_" not in (name[0], name[-1])}
        assert names <= set(estimator.get_params())


def test_a_subclass_keeps_a_parameter_of_its_own_with_a_removed_name():
    class Ranked(CMAES):
        def __init__(self, use_ranks=True):
            self.use_ranks = use_ranks

    assert restored(Ranked, use_ranks=False).use_ranks is False


@pytest.mark.parametrize("cls", [ActorCritic, PoWER, REPS, RWR])
def test_a_saved_form_wins_over_published(cls):
    """Formats 1 and 2 always name a form. From format 3 on, the default leaves it open."""
    for estimator in loaded(cls.__name__, formats=("format_1", "format_2")):
        assert estimator.set_params(published=True)._learner is cls()._learner
    for estimator in loaded(cls.__name__, formats=("format_3",)):
        assert estimator.set_params(published=True)._learner is cls(published=True)._learner


@pytest.mark.parametrize("published", [False, True])
def test_an_npg_that_was_saved_without_a_form_has_the_batch_form(published):
    assert restored(NPG, published=published)._learner is NPG(form="batch")._learner
    assert restored(NPG, published=published, form="episodic").form == "episodic"
