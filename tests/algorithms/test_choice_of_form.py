"""Which form an estimator runs, and that the forms of the papers learn."""

import pickle

import numpy as np
import pytest
from everyone import guessing_for, quick, short_fits
from gymnasium.spaces import Discrete
from numpy.testing import assert_array_equal

from sklpg import NPG, REPS, RWR, ActorCritic, ImportanceSampledPG, PoWER, Simulator

pytestmark = short_fits


@pytest.mark.parametrize(
    "cls, name, usual, of_the_paper",
    [
        (ActorCritic, "form", "batch", "online"),
        (ImportanceSampledPG, "optimizer", "line_search", "lbfgs"),
        (NPG, "form", "batch", "average_reward"),
        (PoWER, "form", "episodic", "step"),
        (REPS, "form", "episodic", "step"),
        (RWR, "form", "episodic", "step"),
    ],
)
def test_published_selects_the_form_unless_one_is_given(cls, name, usual, of_the_paper):
    def rule(published, form):
        return cls(published=published, **{name: form})._learner

    assert cls().get_params()[name] == "auto"
    assert rule(False, "auto") is rule(False, usual) is rule(True, usual)
    assert rule(True, "auto") is rule(False, of_the_paper) is not rule(False, usual)


def test_a_warning_names_the_form_that_published_selected():
    message = "critic has no effect with form='online', which published=True selects"
    with pytest.warns(UserWarning, match=message):
        quick(ActorCritic, published=True, critic="lstd").fit(guessing_for(ActorCritic))


@pytest.mark.filterwarnings("error:.*has no effect")
def test_a_default_critic_that_was_only_seeded_draws_no_warning():
    quick(NPG, form="episodic", critic__random_state=1).fit(guessing_for(NPG))


@pytest.mark.filterwarnings("error:.*has no effect")
def test_published_npg_reads_the_parameters_of_its_critic():
    npg = quick(NPG, published=True, gae_lambda=0.5, gamma=0.9, critic="lstd")
    assert npg.fit(guessing_for(NPG)).critic_.predict([0, 0]) != 0


def detour():
    """In state 0, action 0 pays 1. Action 1 pays nothing, and leads to state 1, which pays more."""
    rewards = np.array([[1.0, 0], [4, 2]])
    return Simulator(
        Discrete(2),
        Discrete(2),
        initial=lambda noise: np.zeros(len(noise), int),
        step=lambda s, a, noise: ((1 - s) * a, rewards[s, a], False),
        max_episode_steps=10,
    )


# The step sizes suit a budget of 20,000 steps, which is far below the default.
LEARNERS = [
    ActorCritic(published=True, step_size=0.1),
    ActorCritic(form="witten", step_size=1.0, gamma=0.8),
    ActorCritic(form="two_time_scales", step_size=3.0),
    NPG(published=True, step_size=0.01),
    NPG(form="episodic"),
    REPS(published=True),
    RWR(published=True),
]


@pytest.mark.parametrize("estimator", LEARNERS, ids=repr)
def test_the_last_iterate_gives_up_a_reward_for_a_larger_one(estimator):
    seen = []
    estimator.set_params(total_steps=20_000, random_state=0)
    estimator.fit(detour(), callback=lambda x: seen.append(x.predict_proba([0, 1])))
    assert seen[-1][0, 1] > 0.75 and seen[-1][1, 0] > 0.75


def test_falling_step_sizes_go_on_falling_after_saving_and_a_warm_start():
    task = guessing_for(ActorCritic)
    fitted = quick(ActorCritic, form="two_time_scales", warm_start=True, total_steps=2500).fit(task)
    before, loaded = fitted._training.state.n_learned, pickle.loads(pickle.dumps(fitted))
    for estimator in fitted, loaded:
        state = estimator.set_params(total_steps=1000).fit(task)._training.state
        assert state.n_learned > before > 0 and state.delay == 250
    assert_array_equal(loaded._training.policy.theta, fitted._training.policy.theta)
