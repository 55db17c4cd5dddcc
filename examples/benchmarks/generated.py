"""Small plants that are drawn from a seed, so that no default can be tuned to them one by one.

Tune on seeds below 10,000. Report on a hundred above that which no tuning has seen.
"""

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary
from scipy.linalg import block_diag, expm
from scipy.special import ndtr

from sklpg import Simulator

KINDS = "stable", "unstable", "integrating", "oscillating", "non-minimum-phase"
STOP = 6.0  # states stay within this, as a real plant's stay within its frame


def loop_of(kind, order, time_constant, rng):
    """A, B and C of one loop in continuous time: quick lags, and then the slow part."""
    n_slow = 2 if kind in ("oscillating", "non-minimum-phase") else 1
    longest = 0.3 if kind == "unstable" else 0.6
    lags = time_constant * rng.uniform(0.2, 1, order - n_slow) * longest / max(order - n_slow, 1)
    rates = 1 / np.append(np.maximum(lags, 0.5), [time_constant / 2, time_constant][-n_slow:])
    A, B, C = np.diag(-rates) + np.diag(rates[1:], -1), np.zeros(order), np.zeros(order)
    B[0], C[-1] = rates[0], 1.0
    if kind == "unstable":
        A[-1, -1] = rates[-1] / 2
    elif kind == "integrating":
        A[-1, -1] = 0.0
    elif kind == "oscillating":
        A[-2, -2:] = -rng.uniform(0.1, 0.6) * rates[-2], -rates[-2]
        A[-1, -2:] = rates[-2], 0.0
    elif kind == "non-minimum-phase":
        zero = rng.uniform(0.15, 0.5)
        C[-2:] = -zero, 1 + zero
    return A, B[:, None], C[None]


class Plant(Simulator):
    """A plant with as many outputs as inputs, each of which should follow its set point.

    Inside, inputs range over [-1, 1] and set points are about 1. The spaces have other units.
    A state holds the observation, ``x``, the inputs on their way, the set points, the present
    load, the next one, and the steps until it comes.
    """

    def __init__(self, seed, penalty=1.0):
        """At a ``penalty`` of 1, failing costs as much as a whole episode at the limit."""
        self.seed, self.penalty, rng = seed, penalty, np.random.default_rng([seed, 20])
        self._draw_dynamics(rng)
        self._draw_task(rng)
        self._draw_units(rng)
        n, m = self.B.shape
        self.cuts = np.cumsum([self.n_obs, n, m * self.dead_time, m, m, m])
        super().__init__(
            Box(-np.inf, np.inf, (self.n_obs,), np.float64),
            self.actions,
            initial=self.start,
            step=self.move,
            observe=lambda states: self.obs_offset + self.obs_unit * states[:, : self.n_obs],
            n_initial_noise=self.n_obs + 4 * m + 1,
            n_step_noise=self.n_obs + m,
            max_episode_steps=self.horizon,
        )

    def _draw_dynamics(self, rng):
        self.kind, m = str(rng.choice(KINDS)), int(rng.choice([1, 2, 3], p=[0.6, 0.25, 0.15]))
        orders = np.ones(m, int)
        orders[0] += self.kind in KINDS[3:]
        extra = min(rng.geometric(0.35) - 1, 8 - orders.sum())
        orders += rng.multinomial(extra, np.ones(m) / m)
        self.time_constant = np.exp(rng.uniform(np.log(4), np.log(16)))
        kinds = [self.kind] + ["stable"] * (m - 1)
        times = self.time_constant * np.append(1, rng.uniform(0.5, 1, m - 1))
        loops = [loop_of(*loop, rng) for loop in zip(kinds, orders, times)]
        A, B, self.C = (block_diag(*matrices) for matrices in zip(*loops))
        coupling = np.eye(m) + rng.uniform(-0.3, 0.3, (m, m)) * (1 - np.eye(m))
        self.gains = rng.choice([-1, 1], m) * np.exp(rng.uniform(np.log(2), np.log(8), m))
        n, B = len(A), B @ coupling * self.gains
        held = expm(np.block([[A, B], [np.zeros((m, n + m))]]))  # a zero-order hold
        self.A, self.B = held[:n, :n], held[:n, n:]
        self.last_states = np.cumsum(orders) - 1
        longest = self.time_constant * (0.25 if self.kind == "unstable" else 1.5)
        self.dead_time = int(min(rng.uniform(1, longest + 1), 15)) * (rng.random() < 0.35)
        self.curve, self.drag = rng.uniform(0, [0.3, 0.1]) * (rng.random(2) < 0.3)
        self.horizon = int(np.clip(5 * (self.time_constant + self.dead_time), 40, 150))

    def _draw_task(self, rng):
        n, m = self.B.shape
        self.set_point = str(rng.choice(["none", "error", "apart"]))
        self.sees_state = bool(rng.random() < 0.5)
        self.load = rng.uniform(0.1, 0.5) * (rng.random() < 0.4)
        self.sensor_noise, self.process_noise = 10 ** rng.uniform(-3, [-1.5, -1])
        self.reward = str(rng.choice(["quadratic", "absolute", "bounded"]))
        self.effort = 10 ** rng.uniform(-2, 0)
        self.limit = 3.0 if rng.random() < (0.8 if self.kind == "unstable" else 0.2) else np.inf
        self.on_off = bool(rng.random() < 0.12)
        self.hides_state = bool(self.dead_time or self.load or not self.sees_state)
        # The observation is ``sensors @ x + dials @ set points``.
        measured = np.eye(n) if self.sees_state else self.C
        self.sensors, self.dials = measured, np.zeros((len(measured), m))
        if self.set_point == "error" and not self.sees_state:
            self.sensors, self.dials = -self.C, np.eye(m)
        elif self.set_point != "none":
            self.sensors = np.vstack([-self.C * (self.set_point == "error"), measured])
            self.dials = np.vstack([np.eye(m), self.dials])
        self.n_obs = len(self.sensors)
        self.noise = self.sensor_noise * self.sensors.any(axis=1)

    def _draw_units(self, rng):
        m, is_plain = self.B.shape[1], rng.random() < 0.4
        self.obs_unit = 10 ** (rng.uniform(-2, 2, self.n_obs) * (not is_plain))
        self.obs_offset = np.zeros(self.n_obs)
        if self.set_point == "apart" and not self.sees_state:  # both in the same units
            self.obs_unit[m:] = self.obs_unit[:m]
        if not (is_plain or self.hides_state):  # the sum of an offset would be a clock
            self.obs_offset = self.obs_unit * rng.uniform(-5, 5, self.n_obs)
        self.action_unit = np.ones(m) if is_plain else 10 ** rng.uniform(-1, 2, m)
        self.action_offset = self.action_unit * (not is_plain and rng.random() < 0.3)
        bounds = self.action_offset - self.action_unit, self.action_offset + self.action_unit
        switches = Discrete(2) if m == 1 else MultiBinary(m)
        self.actions = switches if self.on_off else Box(*bounds, dtype=np.float64)

    def __repr__(self):
        (n, m), sensors = self.B.shape, "state" if self.sees_state else "outputs"
        flags = {
            f"dead time {self.dead_time}": self.dead_time,
            "loads": self.load,
            "nonlinear": self.curve or self.drag,
            "can fail": self.limit < np.inf,
            "on/off": self.on_off,
        }
        words = [self.kind, f"{n}x{m}", sensors, f"set point {self.set_point}", self.reward]
        return f"<Plant {self.seed}: {', '.join(words + [x for x in flags if flags[x]])}>"

    def start(self, noise):
        (n, m), k = self.B.shape, self.n_obs
        draws = 2 * ndtr(noise[:, k:]) - 1
        first, goal, load, next_load, moment = np.split(draws, m * np.arange(1, 5), axis=1)
        x = np.zeros((len(noise), n))
        if self.set_point == "none":
            x[:, self.last_states], goal = (first + np.sign(first)) * 0.5, 0 * goal
        else:
            x[:, self.last_states], goal = 0.1 * first, (goal + np.sign(goal)) * 0.5
        loads = [self.load * each / np.abs(self.gains) for each in (load, next_load)]
        obs = x @ self.sensors.T + goal @ self.dials.T + self.noise * noise[:, :k]
        on_the_way = np.zeros((len(noise), m * self.dead_time))
        return np.hstack([obs, x, on_the_way, goal, *loads, self.horizon * (0.5 + moment / 4)])

    def inputs(self, actions):
        """From the action space's units to [-1, 1]."""
        actions = np.reshape(actions, (len(actions), -1))
        if self.on_off:
            return 2.0 * actions - 1
        return (actions - self.action_offset) / self.action_unit

    def move(self, states, actions, noise):
        return self.move_inputs(states, self.inputs(actions), noise)

    def move_inputs(self, states, u, noise):
        (a, b, c, d, e, f), m = self.cuts, u.shape[1]
        x, goal, new = states[:, a:b], states[:, c:d], states.copy()
        line = np.concatenate([states[:, b:c], u], axis=1)
        push = line[:, :m] * (1 + self.curve * line[:, :m])
        push += np.where(states[:, f:] > 0, states[:, d:e], states[:, e:f])
        push += self.process_noise * noise[:, a:] / np.abs(self.gains)
        x = x.dot(self.A.T) + push.dot(self.B.T) - self.drag / self.time_constant * x * np.abs(x)
        new[:, a:b] = x = np.minimum(np.maximum(x, -STOP), STOP)
        new[:, :a] = x.dot(self.sensors.T) + goal.dot(self.dials.T) + self.noise * noise[:, :a]
        new[:, b:c], new[:, f:] = line[:, m:], states[:, f:] - 1
        error = np.abs(self.errors(new))
        failed = error.max(axis=1) > self.limit
        if self.reward == "bounded":
            return new, np.exp(-4 * (error**2 + 0.1 * self.effort * u**2).sum(1) / m), failed
        power, effort = (2, self.effort) if self.reward == "quadratic" else (1, self.effort / 4)
        cost = (error**power + effort * (not self.on_off) * np.abs(u) ** power).sum(axis=1)
        return new, -cost - failed * self.penalty * 3.0**power * self.horizon, failed

    def errors(self, states):
        """The set points less the true outputs."""
        a, b, c, d = self.cuts[:4]
        return states[:, c:d] - states[:, a:b].dot(self.C.T)

    def on_fixed_episodes(self, n_episodes):
        """A simulator whose lane ``i`` is always episode ``i``, so that policies can be paired."""
        first, later = self.scenarios(n_episodes, 0)

        def initial(noise):
            lanes = np.arange(len(noise))
            return np.column_stack([self.start(first[lanes]), lanes, 0 * lanes])

        def step(states, actions, noise):
            lanes, t = states[:, -2:].T.astype(int)
            new, rewards, failed = self.move(states[:, :-2], actions, later[t, lanes])
            return np.column_stack([new, lanes, t + 1]), rewards, failed

        return Simulator(
            self.observation_space,
            self.action_space,
            initial=initial,
            step=step,
            observe=self.observe,
            n_initial_noise=0,
            max_episode_steps=self.horizon,
        )

    def scenarios(self, n_episodes, seed):
        """The noise of the starts and of the steps."""
        rng = np.random.default_rng([self.seed, seed])
        first = rng.standard_normal((n_episodes, self.n_initial_noise))
        return first, rng.standard_normal((self.horizon, n_episodes, self.n_step_noise))
