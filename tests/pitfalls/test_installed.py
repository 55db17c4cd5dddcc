"""A controller must go on working outside the episodes that it was fitted on."""

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box
from scipy.special import ndtr

from sklpg import AutoPolicy, Simulator, rollout
from sklpg.simulators import LQR
from sklpg.wrappers import Perturb

SENSOR_NOISE = [0.002, 0.01, 0.002, 0.01]


def crane(n_steps=150, move=None, brake_steps=0, angle_offset=0.0):
    """A trolley with a hanging load, in a steady wind. It sees its error, speed, angle and spin."""

    def initial(noise):
        error, wind = (2 * ndtr(noise[:, :2]) - 1).T * np.array([[2], [4]])
        return np.column_stack(
            [
                error if move is None else 0 * error + move,
                np.zeros((len(noise), 4)),
                wind,
                noise[:, 2:],
            ]
        )

    def step(states, force, noise):
        x, speed, angle, spin, t, wind = states[:, :6].T
        dt = 0.02 * (t >= brake_steps)
        for _ in range(5):
            pull = 2 * np.sin(angle) * (spin**2 + 9.81 * np.cos(angle))
            push = (force[:, 0] + wind - speed + pull) / (5 + 2 * np.sin(angle) ** 2)
            spin = spin - dt * (push * np.cos(angle) + 9.81 * np.sin(angle) + 0.02 * spin)
            speed = speed + dt * push
            x, angle = x + dt * speed, angle + dt * spin
        cost = x**2 + 10 * angle**2 + 0.001 * force[:, 0] ** 2
        return np.column_stack([x, speed, angle, spin, t + 1, wind, noise]), -0.1 * cost, False

    return Simulator(
        Box(-np.inf, np.inf, (4,), float),
        Box(-15, 15, (1,), float),
        initial=initial,
        step=step,
        observe=lambda x: x[:, :4] + [0, 0, angle_offset, 0] + x[:, 6:] * SENSOR_NOISE,
        n_initial_noise=6,
        n_step_noise=4,
        max_episode_steps=n_steps,
    )


def errors(policy, plant, n_steps):
    frame = rollout(policy, plant, n_episodes=8, deterministic=True).to_dataframe()
    return frame["x0"].to_numpy().reshape(8, -1)[:, :n_steps]


@pytest.mark.slow
@short_fits  # it may warn that the sums of all four sensors drift
@pytest.mark.parametrize("seed", range(2))
def test_a_crane_does_not_overshoot_after_a_brake_has_held_it(seed):
    auto = AutoPolicy(memory="pid", total_steps=2500, random_state=seed).fit(crane().as_env())
    assert errors(auto, crane(300, move=1.5, brake_steps=100), 300).min() > -0.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_an_offset_in_the_cranes_angle_leaves_no_steady_error(seed):
    auto = AutoPolicy(memory="auto", total_steps=5000, random_state=seed).fit(crane().as_env())
    late = errors(auto, crane(600, angle_offset=0.009), 600)[:, -50:]
    assert np.abs(late.mean(axis=1)).max() < 0.02


def creeping(gain):
    """The second state grows too slowly to matter within an episode. Its input has this gain."""
    A, B, Q, R = np.diag([0.95, 1.02]), np.diag([1, gain]), np.diag([1, 1e-4]), 0.1 * np.eye(2)
    return LQR(A, B, Q, R, max_action=4, max_episode_steps=15)


def spectral_radius(plant, gain):
    return np.abs(np.linalg.eigvals(plant.A + plant.B @ gain)).max()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_policy_that_stays_bounded_is_preferred(seed):
    plant = creeping(0.5)
    auto = AutoPolicy(total_steps=400, random_state=seed).fit(plant.as_env())
    assert spectral_radius(plant, auto.coef_) < 1 and not auto.report_.findings


@short_fits
def test_a_finding_says_if_none_stays_bounded():
    auto = AutoPolicy(total_steps=400, random_state=0).fit(creeping(0).as_env())
    assert [x.code for x in auto.report_.findings] == ["slow_divergence"]


@short_fits
@pytest.mark.parametrize("seed", range(2))
def test_a_state_that_runs_away_is_noticed_though_no_action_saturates(seed):
    """It costs nothing, and soon rests at the edge of the model's range, as if it had settled."""
    A, B, Q = np.diag([0.5, 1.7]), [[1.0], [0.0]], np.diag([1.0, 0.0])
    plant = LQR(A, B, Q, [[0.1]], max_action=4, max_episode_steps=15)
    policy = AutoPolicy(total_steps=300, random_state=seed).fit(plant.as_env())
    assert "slow_divergence" in [x.code for x in policy.report_.findings]


@pytest.mark.slow
@short_fits  # it may say that the delay hides some state
@pytest.mark.parametrize("seed", range(2))
def test_a_fit_on_perturb_is_stable_at_the_corners(seed):
    """The best gain for the plain plant, about -1.9, is unstable with one step of delay."""
    plant = LQR([[0.95]], [[0.5]], R=[[1e-3]], max_action=3, max_episode_steps=20)
    auto = AutoPolicy(total_steps=800, random_state=seed)
    gain = auto.fit(Perturb(plant.as_env(), gain=(0.8, 1.3), delay=(0, 1))).coef_.item()
    radii = [np.abs(np.roots([1, -0.95, -0.5 * factor * gain])).max() for factor in (0.8, 1.3)]
    assert max(radii) < 0.9 and gain < -0.4
