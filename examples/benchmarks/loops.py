"""Process loops that are drawn from a seed: measurements held at set points that move.

Tune on seeds below 10,000. Report on a hundred from 50,000 on, which no tuning has seen.

Inside a plant, inputs and set points range over [-1, 1], and time is counted in steps. The spaces
have other units. The last axis of every array counts the episodes that run side by side.
"""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from scipy.signal import lfilter

from sklpg import Simulator

KINDS = {"stable": 0.45, "integrating": 0.2, "unstable": 0.15, "oscillating": 0.2}
# What an error of a given size costs. The width is the error that still counts as small.
COSTS = {
    "quadratic": lambda size, width: size * size,
    "absolute": lambda size, width: size,
    "square root": lambda size, width: np.sqrt(size),
    "logarithmic": lambda size, width: np.log1p(size / width) / 3,
    "bell": lambda size, width: 1 - np.exp(-((size / (2 * width)) ** 2)),
}
STOP = 3.0  # Measurements stay within this, as a level stays within its tank.


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def signal(shape, pace, rng, n_steps, n_episodes):
    """Draw a signal within [-1, 1] that changes about once in ``pace`` steps."""
    t, size = np.arange(n_steps)[:, None], (n_steps, n_episodes)
    if shape == "constant":
        return np.broadcast_to(rng.uniform(-1, 1, n_episodes), size)
    if shape == "noise":
        return rng.uniform(-1, 1, size)
    if shape == "drift":
        keep, first = np.exp(-1 / pace), rng.standard_normal((1, n_episodes))
        shocks = rng.standard_normal(size) * np.sqrt(1 - keep**2)
        return np.tanh(0.6 * lfilter([1], [1, -keep], shocks, axis=0, zi=keep * first)[0])
    if shape == "waves":
        height, phase = rng.uniform([[0.3], [0]], [[1], [2 * np.pi]], (2, n_episodes))
        middle = (1 - height) * rng.uniform(-1, 1, n_episodes)
        period = pace * rng.uniform(2, 4, n_episodes)
        return middle + height * np.sin(2 * np.pi * t / period + phase)
    # Steps and ramps go from level to level. An episode begins at any moment of the first hold.
    n_holds, columns = int(2 * n_steps / pace) + 3, []
    for _ in range(n_episodes):
        holds, levels = pace * rng.uniform(0.5, 1.5, n_holds), rng.uniform(-1, 1, n_holds + 1)
        starts = np.cumsum(holds) - holds[0] * rng.random()
        lengths = pace * rng.uniform(0.2, 0.5, n_holds) if shape == "ramps" else 1e-6
        corners = np.column_stack([starts, starts + lengths]).ravel()
        columns.append(np.interp(t[:, 0], corners, levels.repeat(2)[1:-1]))
    return np.column_stack(columns)


class Scenarios(NamedTuple):
    """All that the actions do not move. Each but ``first`` has the steps on its first axis."""

    first: np.ndarray  # The first states.
    goals: np.ndarray  # The set points.
    upsets: np.ndarray  # What disturbances, loads and noise add to each loop's input.
    readings: np.ndarray  # The sensors, in the order of `Process.names`, at a state of zero.


class Process:
    """One to three coupled loops, each with an input, a measurement and a set point.

    An input passes a dead time, is mixed with the other inputs and with the disturbances, passes a
    quick lag, and then drives the slow part, whose gain and speed depend on the measurement. A
    state holds the measurements, the outputs of the quick lags, the speeds of the slow parts, and
    the inputs on their way.
    """

    def __init__(self, seed):
        self.seed, rng = seed, np.random.default_rng([seed, 21])
        self.horizon = int(log_uniform(rng, 100, 3001))
        self._draw_dynamics(rng)
        self._draw_signals(rng)
        self._draw_reward(rng)
        self._draw_sensors(rng)

    def _draw_dynamics(self, rng):
        self.n_loops = m = int(rng.choice([1, 2, 3], p=[0.5, 0.3, 0.2]))
        self.kind = str(rng.choice(list(KINDS), p=list(KINDS.values())))
        others = rng.choice(["stable", "integrating"], m - 1, p=[0.8, 0.2])
        kinds = np.array([self.kind, *others])[:, None]
        integrates, is_unstable = kinds == "integrating", kinds == "unstable"
        self.swings, drifts = kinds == "oscillating", integrates | is_unstable
        # The slowest loop is sampled 5 to 30 times in a time constant, and has time to settle.
        self.time_constant = log_uniform(rng, 5, min(30, self.horizon / 12))
        shares = np.append(1, rng.uniform(0.4, 1, m - 1))[:, None]
        self.times = np.maximum(self.time_constant * shares, 4)
        self.leak = np.select([integrates, is_unstable], [0, -rng.uniform(0.2, 0.6)], 1.0)
        # A loop that does not settle by itself is built with less lag and less dead time.
        slack = self.times * np.select([is_unstable, integrates | self.swings], [0.2, 0.4], 1.0)
        self.lags = slack * rng.uniform(0.05, 0.5, (m, 1))
        self.quickness = 1 - np.exp(-1 / self.lags)
        dead_times = np.ceil(slack[:, 0] * rng.uniform(0.05, 0.8, m)).clip(max=20)
        self.dead_times = dead_times.astype(int) * (rng.random() < 0.45)
        self.tails = 3 * m + np.cumsum(self.dead_times + 1) - 1
        self.heads, self.n_states = self.tails - self.dead_times, self.tails[-1] + 1
        damping = rng.uniform(0.1, 0.5)
        self.inertia = np.where(self.swings, np.exp(-2 * damping / self.times), 0)
        self.response = np.where(self.swings, 1 / self.times, 1)
        # Over the range of the set points, a gain or a speed changes by a factor of up to 3.4.
        bends = rng.choice([-1, 1], (2, m, 1)) * rng.uniform(0.2, 0.8, (2, m, 1))
        self.gain_bend, self.speed_bend = bends * (rng.random((2, 1, 1)) < [[[0.55]], [[0.4]]])
        # Each actuator is sized to hold every set point where the gain is lowest, with a reserve.
        reserve = log_uniform(rng, 2, 4, (m, 1)) * np.where(integrates, 0.6, 1)
        self.gains = reserve * np.exp(np.tanh(1) * np.abs(self.gain_bend))
        across = rng.uniform(-0.5, 0.5, (m, m)) * np.where(drifts, 0.5, 1) / max(m - 1, 1)
        coupling = np.where(np.eye(m, dtype=bool), 1, across * (rng.random() < 0.8))
        self.mixing = self.gains * coupling * rng.choice([-1, 1], m)
        can_fail = rng.random() < (0.9 if is_unstable.any() else 0.45)
        self.limit = rng.uniform(1.5, 2.2) if can_fail else np.inf

    def _draw_signals(self, rng):
        m, settling = self.n_loops, self.time_constant + self.dead_times.max()

        def draw(shapes, n):
            paces = np.minimum(settling * log_uniform(rng, 3, 10, n), self.horizon / 2.5)
            return list(zip(rng.choice(shapes, n).tolist(), paces))

        moving = ["steps", "steps", "ramps", "waves"]
        self.set_points = draw(moving, 1) + draw([*moving, "constant"], m - 1)
        self.disturbances = draw(["steps", "waves", "drift"], rng.choice(3, p=[0.4, 0.4, 0.2]))
        k = len(self.disturbances)
        sizes = rng.choice([-1, 1], (m, k)) * rng.uniform(0.3, 0.9, (m, k))
        self.effects = sizes / max(k, 1)
        self.loads = draw(["steps", "drift", "constant"], m)
        self.load = rng.uniform(0.1, 0.4) * (rng.random() < 0.6)
        self.bias = rng.uniform(-0.3, 0.3, (m, 1))  # No input rests at the middle of its range.
        self.idle_sensors = draw(["drift", "waves", "steps", "noise", "constant"], 4)
        del self.idle_sensors[rng.choice(5, p=[0.35, 0.25, 0.2, 0.1, 0.1]) :]
        self.sensor_noise, self.process_noise = log_uniform(rng, [1e-3, 3e-3], [2e-2, 1e-1])
        self.starts_near = bool(rng.random() < 0.6)

    def _draw_reward(self, rng):
        self.reward, self.width = str(rng.choice(list(COSTS))), log_uniform(rng, 0.03, 0.15)
        weights = log_uniform(rng, 0.5, 2, (self.n_loops, 1))
        self.weights, self.scale = weights / weights.sum(), log_uniform(rng, 0.1, 10)
        prices = log_uniform(rng, [0.003, 0.02], [0.1, 1]) * (rng.random(2) < 0.35)
        self.effort_price, self.move_price = prices
        # A step is judged by the set point that the action saw, or by the one shown after it.
        self.judged_later = int(rng.random() < 0.5)
        # A bell pays up to 1 a step, which a failure forfeits. Other rewards are costs, and a
        # failure is charged for each step that is left, as much as the worst step could cost.
        self.top = float(self.reward == "bell")
        worst = COSTS[self.reward](min(self.limit, STOP) + 1, self.width)
        self.charge = (1 - self.top) * (worst + self.effort_price + 4 * self.move_price)

    def _draw_sensors(self, rng):
        m, shows_flows = self.n_loops, rng.random() < 0.3
        counts = {"measurement": m, "set point": m, "disturbance": len(self.disturbances)}
        counts |= {"flow": m * shows_flows, "idle": len(self.idle_sensors)}
        self.names = [f"{name} {i}" for name, n in counts.items() for i in range(n)]
        n, first_flow = len(self.names), 2 * m + len(self.disturbances)
        sensors = np.zeros((n, 2 * m))
        sensors[:m, :m] = np.eye(m)
        if shows_flows:
            sensors[first_flow : first_flow + m, m:] = np.diag(1 / self.gains[:, 0])
        is_plain = rng.random() < 0.25
        units = 10 ** (rng.uniform(-2, 2, (n, 1)) * (not is_plain))
        offsets = units * rng.uniform(-3, 12, (n, 1)) * (rng.random((n, 1)) < 0.8) * (not is_plain)
        units[m : 2 * m], offsets[m : 2 * m] = units[:m], offsets[:m]
        self.order = rng.permutation(n)  # Observation i is the sensor ``names[order[i]]``.
        self.units, self.offsets = units[self.order], offsets[self.order]
        self.sensors = self.units * sensors[self.order]
        self.action_unit = np.ones(m) if is_plain else 10 ** rng.uniform(-1, 2, m)
        self.action_offset = self.action_unit * rng.choice([0, 1, 1, 4], m) * (not is_plain)

    def __repr__(self):
        flags = {
            f"dead time {self.dead_times.max()}": self.dead_times.any(),
            "nonlinear": self.gain_bend.any() or self.speed_bend.any(),
            "disturbances": self.disturbances,
            "loads": self.load,
            "can fail": self.limit < np.inf,
        }
        words = [self.kind, f"{self.n_loops} of {len(self.names)} sensors held"]
        words += [f"{self.horizon} steps", self.set_points[0][0], self.reward]
        return f"<Process {self.seed}: {', '.join(words + [x for x in flags if flags[x]])}>"

    def spaces(self):
        """Return the spaces of the observations and of the actions."""
        bounds = self.action_offset - self.action_unit, self.action_offset + self.action_unit
        return Box(-np.inf, np.inf, (len(self.names),), float), Box(*bounds, dtype=float)

    def scenarios(self, rng, n_episodes, n_steps=None):
        """Draw episodes, which are whole unless ``n_steps`` is given."""
        m, size = self.n_loops, ((n_steps or self.horizon) + 1, n_episodes)

        def drawn(signals):
            each = [signal(*x, rng, *size) for x in signals]
            return np.reshape(each, (len(each), *size)).swapaxes(0, 1)

        goals, measured = drawn(self.set_points), drawn(self.disturbances)
        upsets = self.bias + self.effects @ measured + self.load * drawn(self.loads)
        upsets += self.process_noise * rng.standard_normal(upsets.shape)
        readings = self.sensor_noise * rng.standard_normal((size[0], len(self.names), n_episodes))
        readings[:, m : 2 * m] = goals
        readings[:, 2 * m : 2 * m + len(self.disturbances)] += measured
        readings[:, len(self.names) - len(self.idle_sensors) :] += drawn(self.idle_sensors)
        first, anywhere = np.zeros((self.n_states, n_episodes)), rng.uniform(-1, 1, (m, n_episodes))
        first[:m] = 0.85 * goals[0] + 0.15 * anywhere if self.starts_near else anywhere
        first[m : 2 * m] = self.leak * first[:m] * np.exp(-self.gain_bend * np.tanh(first[:m]))
        return Scenarios(first, goals, upsets, readings)

    def fixed_scenarios(self):
        """Return the episodes on which every controller is measured: 60,000 steps or so."""
        return self.scenarios(np.random.default_rng([self.seed, 0]), 60_000 // self.horizon)

    def advance(self, states, inputs, upsets):
        """Move the states on by one step, in place."""
        m = self.n_loops
        measured, flows, speeds = states[:m], states[m : 2 * m], states[2 * m : 3 * m]
        if self.n_states > 4 * m:
            states[3 * m + 1 :] = states[3 * m : -1]
            states[self.heads] = inputs
            inputs = states.take(self.tails, axis=0)
        else:
            states[3 * m :] = inputs
        flows += self.quickness * (self.mixing.dot(inputs) + upsets - flows)
        level = np.tanh(measured)
        speeds *= self.inertia
        speeds += self.response * (np.exp(self.gain_bend * level) * flows - self.leak * measured)
        moved = measured + np.exp(self.speed_bend * level) / self.times * speeds
        np.minimum(np.maximum(moved, -STOP), STOP, out=measured)

    def costs(self, errors, inputs, last_inputs):
        """Return each loop's share of the cost of a step."""
        costs = COSTS[self.reward](np.abs(errors), self.width)
        if self.effort_price:
            costs = costs + self.effort_price * inputs**2
        if self.move_price:
            costs = costs + self.move_price * (inputs - last_inputs) ** 2
        return self.weights * costs

    def step(self, states, actions, goals, upsets, t):
        """Take step ``t`` in place, with a row of actions each. Return rewards and failures."""
        inputs = ((actions - self.action_offset) / self.action_unit).T
        inputs = np.minimum(np.maximum(inputs, -1), 1)
        last_inputs = states.take(self.heads, axis=0)
        self.advance(states, inputs, upsets)
        measured = states[: self.n_loops]
        costs = np.add.reduce(self.costs(goals - measured, inputs, last_inputs))
        failed = np.maximum.reduce(np.abs(measured)) > self.limit
        return self.scale * (
            self.top - costs - self.charge * (self.horizon - 1 - t) * failed
        ), failed

    def shown(self, readings):
        """Put readings in the order and the units of the observations."""
        return self.offsets + self.units * readings[:, self.order]

    def on_scenarios(self, scenarios):
        """Return a simulator whose lane ``i`` is always episode ``i`` of the scenarios."""
        first, goals, upsets, readings = scenarios
        shown = self.shown(readings)

        def initial(noise):
            lanes = np.arange(len(noise))
            return np.column_stack([first.T[lanes], lanes, 0 * lanes])

        def step(rows, actions, noise):
            states = rows.T.copy()
            lanes, t = states[-2:].astype(int)
            outside = goals[t + self.judged_later, :, lanes].T, upsets[t, :, lanes].T
            rewards, failed = self.step(states[:-2], actions, *outside, t)
            states[-1] += 1
            return states.T, rewards, failed

        def observe(rows):
            lanes, t = rows[:, -2:].T.astype(int)
            return shown[t, :, lanes] + rows[:, : 2 * self.n_loops].dot(self.sensors.T)

        return Simulator(
            *self.spaces(),
            initial=initial,
            step=step,
            observe=observe,
            n_initial_noise=0,
            max_episode_steps=self.horizon,
        )


class ProcessEnv(gym.Env):
    """The `Process` of a seed as a plain environment, which truncates its own episodes."""

    def __init__(self, seed):
        self._process = Process(seed)
        self.observation_space, self.action_space = self._process.spaces()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        scenarios = self._process.scenarios(self.np_random, 1)
        self._states, self._goals, self._upsets, readings = scenarios
        self._shown, self._t = self._process.shown(readings), 0
        return self._observe(), {}

    def _observe(self):
        moved = self._process.sensors.dot(self._states[: 2 * self._process.n_loops])
        return (self._shown[self._t] + moved).ravel()

    def step(self, action):
        process, t = self._process, self._t
        outside = self._goals[t + process.judged_later], self._upsets[t]
        actions = np.asarray(action).reshape(1, -1)
        rewards, failed = process.step(self._states, actions, *outside, t)
        self._t += 1
        return self._observe(), rewards.item(), failed.item(), self._t >= process.horizon, {}
