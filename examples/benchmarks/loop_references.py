"""What a control engineer who can tune a PID offline would achieve on a generated process."""

import numpy as np
from common import cached
from loops import Process, Scenarios

REVISION = 2  # Raise it when a process or its tuning changes, since references are kept on disk.
# Each loop has seven settings. The first four are logarithms: of the gain, the integral time, the
# derivative time, and the time of the derivative's filter. The others are the feed-forward from
# the set point and from the measured disturbances, and the weight of the set point in the gain.
_SPREADS = np.array([0.7, 0.8, 0.9, 0.8, 0.5, 0.4, 0.3])
_POPULATION, _N_SCENARIOS, _TUNING_STEPS = 48, 12, 11_000


def pid(process, settings, readings):
    """Return ``law(t, measured) -> inputs``: a PID for each loop, with feed-forward.

    It reads only what a policy observes. Its sum stands still while it would push an input further
    past a limit. ``settings`` has the shape (7, loops, episodes).
    """
    m, own = process.n_loops, np.diag(process.mixing)[:, None]
    gain, integral_time, derivative_time, filter_time = np.exp(settings[:4])
    kp, keep = gain / own, filter_time / (1 + filter_time)
    ki, kd = kp / integral_time, kp * derivative_time * (1 - keep)
    goals, disturbances = (
        readings[:, m : 2 * m],
        readings[:, 2 * m :][:, : process.effects.shape[1]],
    )
    undo = np.linalg.inv(process.mixing)
    ahead = settings[4] * ((undo * process.leak.T) @ goals) - undo @ process.bias
    ahead -= settings[5] * ((undo @ process.effects) @ disturbances)
    # The set point is weighted about where the episode began, so that the start has no bump.
    ahead += kp * (settings[6] - 1) * (goals - goals[0])
    noise, total, slope, last = readings[:, :m], 0.0, 0.0, None

    def law(t, measured):
        nonlocal total, slope, last
        seen = measured + noise[t]
        error = goals[t] - seen
        slope, last = keep * slope + (0 if last is None else kd * (last - seen)), seen
        added = ki * error
        wanted = ahead[t] + kp * error + total + added + slope
        inputs = np.minimum(np.maximum(wanted, -1), 1)
        total = total + added * ((wanted - inputs) * added <= 0)
        return inputs

    return law


def run(process, law, scenarios):
    """Return each loop's cost at each step, and whether it was past its limit. Nothing ends."""
    states, n_steps = scenarios.first.copy(), len(scenarios.goals) - 1
    measured = states[: process.n_loops]
    inputs, outputs = np.zeros((2, n_steps + 1, *measured.shape))
    for t in range(n_steps):
        inputs[t + 1] = now = law(t, measured)
        process.advance(states, now, scenarios.upsets[t])
        outputs[t] = measured
    errors = scenarios.goals[process.judged_later :][:n_steps] - outputs[:-1]
    return process.costs(errors, inputs[1:], inputs[:-1]), np.abs(outputs[:-1]) > process.limit


def returns_of(process, law, scenarios):
    """Return the return of each whole episode, and whether it failed."""
    costs, is_past = run(process, law, scenarios)
    is_past = is_past.any(axis=1)
    is_alive = is_past.cumsum(axis=0) - is_past == 0
    earned = ((process.top - costs.sum(axis=1)) * is_alive).sum(axis=0)
    charged = process.charge * (process.horizon - is_alive.sum(axis=0))
    return process.scale * (earned - charged), is_past.any(axis=0)


def losses_of(process, population, scenarios):
    """Return the mean cost of a step for each loop and each member, with a charge for failing."""
    n_members, n_episodes = population.shape[2], scenarios.first.shape[1]
    first, goals, upsets, readings = scenarios
    used = readings[:, : 2 * process.n_loops + len(process.disturbances)]
    copies = Scenarios(*(x.repeat(n_members, axis=-1) for x in (first, goals, upsets, used)))
    law = pid(process, np.tile(population, n_episodes), copies.readings)
    costs, is_past = run(process, law, copies)
    # A trip counts for three lost episodes, since so few episodes would understate a rare one.
    losses = costs.mean(axis=0) + 3 * (process.top + process.charge) * is_past.any(axis=0)
    return losses.reshape(-1, n_episodes, n_members).mean(axis=1)


def textbook_settings(process):
    """Return cautious settings in the manner of the SIMC rules (Skogestad, 2003)."""
    delay = process.dead_times[:, None] + process.lags / 2 + 1.5
    gain = process.times / (2 * delay)
    gain = np.where(process.swings, gain / 2, np.maximum(gain, -2 * process.leak))
    integral_time = np.where(process.leak > 0, np.minimum(process.times, 8 * delay), 8 * delay)
    derivative_time = np.where(process.swings, process.times, delay / 4)
    logarithms = np.log([gain, integral_time, derivative_time, np.ones_like(gain)])
    return np.concatenate([logarithms, np.multiply.outer([0.5, 0.9, 0.8], np.ones_like(gain))])


def tuned_settings(process, effort=1):
    """Tune the PID by the cross-entropy method, on short episodes that are new in each round.

    At first each loop ranks the population by its own cost, which tunes all loops at once. Later
    they rank it by the whole cost. The result is the best of the later means, on more episodes.
    """
    rng, m = np.random.default_rng([process.seed, 1]), process.n_loops
    settling = process.time_constant + process.dead_times.max()
    n_steps = min(process.horizon, int(np.clip(12 * settling, 150, 350)))
    n_rounds = effort * min(int(_TUNING_STEPS / n_steps / (0.75 + 0.25 * m) ** 0.5), 40)
    mean, covariance = (
        textbook_settings(process)[..., 0].T,
        np.tile(np.diag(_SPREADS**2), (m, 1, 1)),
    )
    weights = np.log(_POPULATION / 4 + 0.5) - np.log(np.arange(_POPULATION // 4) + 1)
    weights, means = weights / weights.sum(), []
    for i in range(n_rounds):
        draws = rng.standard_normal((m, len(_SPREADS), _POPULATION // 2))
        moves = np.linalg.cholesky(covariance) @ np.concatenate([draws, -draws], axis=2)
        population = (mean[..., None] + moves).swapaxes(0, 1)
        losses = losses_of(process, population, process.scenarios(rng, _N_SCENARIOS, n_steps))
        if i >= 0.6 * n_rounds:
            losses[:] = losses.sum(axis=0)
        best = np.take_along_axis(moves, losses.argsort(axis=1)[:, None, : len(weights)], axis=2)
        covariance = 0.7 * covariance + 0.3 * (best * weights) @ best.swapaxes(1, 2)
        mean = mean + best @ weights
        means.append(mean.T)
    finalists = np.stack([*means[-9::2], np.mean(means[-5:], axis=0)], axis=2)
    n_steps = min(process.horizon, 2 * n_steps)
    losses = losses_of(process, finalists, process.scenarios(rng, 96, n_steps))
    return finalists[..., [losses.sum(axis=0).argmin()]]


@cached
def _measured(seed, revision):
    process = Process(seed)
    scenarios = process.fixed_scenarios()
    law = pid(process, tuned_settings(process), scenarios.readings)
    returns, failed = returns_of(process, law, scenarios)
    nothing = returns_of(process, lambda t, measured: 0 * measured, scenarios)[0]
    return {"returns": returns, "failed": failed, "nothing": nothing}


def measured_reference(seed):
    """Return the PID's ``returns`` on the fixed episodes, where it ``failed``, and ``nothing``'s.

    To do nothing is to hold each input at the middle of its range.
    """
    return _measured(seed, REVISION)
