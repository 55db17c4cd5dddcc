"""Plants with the PID that they already have, and the best gains that it could have.

Tune on seeds below 10,000. Report on those from 60,000 on, which no tuning has seen.
"""

from itertools import count, islice

import numpy as np
from common import cached
from generated import Plant
from gymnasium.spaces import Box
from loops import Process, ProcessEnv, log_uniform
from scipy.optimize import differential_evolution
from scipy.special import ndtr

from sklpg import PID, Episodes, Simulator, rollout
from sklpg._policies import TunedPID
from sklpg._policies.tuned_pid import with_gains
from sklpg._spaces import Actions, Observations

FIRST_SEED = 60_000
# The shares of the best proportional, integral and derivative gains that the timid start has.
DETUNING, OF_AN_UNSTABLE_PLANT = (0.3, 0.15, 0.0), (0.6, 0.15, 0.3)
N_STEPS = 12_000  # in the episodes on which every controller is measured
STEP = 0.75  # a typical step of a set point, in a plant's inner units


class Rig:
    """A plant as a plain ``env``, and the ``form`` of its PID, with gains of the right sizes.

    Lane ``i`` of the simulator ``fixed`` is always the same episode. ``top`` is the reward of a
    perfect step, and ``unit`` the size of the first loop's measurement in the plant's inner units.
    """

    is_unstable = False

    def __repr__(self):
        return f"{type(self).__name__}({self.seed})"

    @property
    def policy(self):
        spaces = Observations(self.env.observation_space), Actions(self.env.action_space)
        return TunedPID.of(self.form, *spaces)

    def run(self, gains):
        """Return the returns and the overshoots, for each matrix of gains and each episode."""
        n, loops = self.n_episodes, self.policy.loops
        states = np.tile(self.fixed.initial(np.zeros((n, 0))), (len(gains), 1))
        gains, memory = np.repeat(gains, n, axis=0), np.zeros((loops.n_states, len(states)))
        returns, alive, seen = np.zeros(len(states)), np.ones(len(states), bool), []
        for _ in range(self.fixed.max_episode_steps):
            seen.append(obs := self.fixed.observe(states))
            actions, memory = loops.step(gains, memory, obs.T)
            states, rewards, failed = self.fixed.step(states, np.transpose(actions), None)
            returns, alive = returns + alive * rewards, alive & ~failed
        return returns.reshape(-1, n), self.overshoots(np.array(seen)).max(axis=0).reshape(-1, n)

    def overshoots(self, obs):
        """Return how far the measurement is past its set point, in the direction of its last move.

        The first axis is time. An episode's first error counts as a move.
        """
        loop = self.policy.loops.cascades[0][0]
        y = loop.sign * obs[..., loop.column]
        wanted = 0 * y + (loop.constant if loop.set_point is None else obs[..., loop.set_point])
        moves = np.sign(np.diff(wanted, axis=0, prepend=y[:1]))
        steps = np.arange(len(y)).reshape(-1, *[1] * (y.ndim - 1))
        latest = np.maximum.accumulate(steps * (moves != 0), axis=0)
        return np.take_along_axis(moves, latest, axis=0) * (y - wanted) / self.unit

    def costs(self, gains):
        """Return the mean gap to a perfect episode, for each matrix of gains."""
        return self.top * self.fixed.max_episode_steps - self.run(gains)[0].mean(axis=1)

    @property
    def best(self):
        return best_gains(type(self), self.seed)

    @property
    def start(self):
        (kp, ti, td), (p, i, d) = (
            self.best.T,
            OF_AN_UNSTABLE_PLANT if self.is_unstable else DETUNING,
        )
        return np.column_stack([p * kp, ti * p / i, td * d / p])

    @property
    def best_of_its_terms(self):
        """Return the best gains without the derivative, unless the start has one."""
        return self.best if self.is_unstable else best_gains(type(self), self.seed, False)

    def law(self, gains):
        return with_gains(self.form, np.array(gains))

    def share_closed(self, gains):
        """Return the share of the gap from the start to the best PID that these gains close."""
        start, best, own = self.costs(np.array([self.start, self.best, gains]))
        return (start - own) / (start - best)

    def is_stable(self, gains):
        """Tell it by the poles of the loop on the linearised plant."""
        A, B, C = self.linear()
        F, G, H, J = self.policy.loops.linearised(gains, len(C))
        closed = np.block([[A + B @ J @ C, B @ H], [G @ C, F]])
        return np.abs(np.linalg.eigvals(closed)).max() <= 1 + 1e-9

    def experiment(self, law, seed, most_overshoot=None):
        """Run one episode. A step costs what its overshoot is above the given one."""
        episode = rollout(law, self.env, n_episodes=1, deterministic=True, random_state=seed)
        if most_overshoot is None:
            return episode
        frame, batch = episode.to_dataframe(), episode._log.batch
        frame["cost"] = (self.overshoots(batch.all_obs)[1:] - most_overshoot).clip(0)
        return Episodes.from_dataframe(frame, cost="cost", action_space=self.env.action_space)


@cached
def best_gains(kind, seed, has_derivative=True):
    """Search the logarithms of the three parallel gains of each loop, on the fixed episodes."""
    rig = kind(seed)
    usual = rig.policy.gains[:, 0]

    def gains_of(logarithms):
        p, i, d = np.moveaxis(10 ** logarithms.T.reshape(-1, len(usual), 3), 2, 0)
        return np.stack([usual * p, p / i, has_derivative * d / p], axis=2)

    def costs(logarithms):
        return rig.costs(gains_of(logarithms))

    bounds = [(-1.5, 1.7), (-3.5, 0.5), (-2, 2)] * len(usual)
    options = {"popsize": 8 // len(usual) + 1, "maxiter": 25 * len(usual), "polish": False}
    found = differential_evolution(
        costs, bounds, seed=0, tol=2e-3, vectorized=True, updating="deferred", **options
    )
    return gains_of(found.x)[0]


def delayed_by(n_steps, A, B, C):
    """Return the matrices of a linear system with a dead time before its inputs."""
    (n, m), k = B.shape, n_steps * B.shape[1]
    both = np.zeros((n + k, n + k + m))
    both[:n, : n + m], both[n:, n + m :] = np.hstack([A, B]), np.eye(k)
    return both[:, : n + k], both[:, n + k :], np.pad(C, ((0, 0), (0, k)))


class Generated(Rig):
    """A plant of ``generated.py``, with a PID for each of its loops."""

    def __init__(self, seed):
        self.seed, self.plant = seed, (plant := Plant(seed))
        self.env, self.is_unstable = plant.as_env(), plant.kind == "unstable"
        self.top, m = float(plant.reward == "bounded"), len(plant.C)
        self.n_episodes = N_STEPS // plant.horizon
        self.fixed, self.form = plant.on_fixed_episodes(self.n_episodes), []
        outputs = plant.last_states if plant.sees_state else np.arange(m)
        for i, column in enumerate((outputs + m * (plant.set_point == "apart")).tolist()):
            reads = {"measurement": column, "set_point": i}
            if plant.set_point == "none":
                reads["set_point"] = float(plant.obs_offset[column])
            elif plant.set_point == "error":
                reads, column = {"error": i}, i
            kp = plant.action_unit[i] / plant.gains[i] / plant.obs_unit[column]
            self.form.append(PID(**reads, kp=kp, dt=1, bias=plant.action_offset[i]))
            self.unit = self.unit if i else plant.obs_unit[column]
        self.sensor_noise = plant.noise * plant.obs_unit

    @staticmethod
    def suits(seed, most_loops=1):
        """Tell whether the sensors show each error, or both of its sides in the same units."""
        plant = Plant(seed)
        if plant.on_off or len(plant.C) > most_loops:
            return False
        if plant.set_point == "error" or not plant.sees_state:
            return plant.set_point != "error" or not plant.obs_offset.any()
        is_plain = plant.set_point == "none" or np.all(plant.obs_unit == 1)
        return is_plain and plant.kind != "non-minimum-phase"

    def linear(self):
        plant = self.plant
        matrices = plant.A, plant.B / plant.action_unit, plant.obs_unit[:, None] * plant.sensors
        return delayed_by(plant.dead_time, *matrices)


class ProcessLoop(Rig):
    """A single loop of ``loops.py``."""

    def __init__(self, seed):
        self.seed, self.process, self.env = seed, (process := Process(seed)), ProcessEnv(seed)
        self.is_unstable, self.top = process.kind == "unstable", process.top * process.scale
        self.n_episodes = max(N_STEPS // process.horizon, 8)
        rng = np.random.default_rng([seed, 0])
        self.fixed = process.on_scenarios(process.scenarios(rng, self.n_episodes))
        y, r = np.argsort(process.order)[:2].tolist()
        self.unit = process.units[y, 0]
        kp = process.action_unit[0] / process.mixing[0, 0] / self.unit
        self.form = PID(measurement=y, set_point=r, kp=kp, dt=1, bias=process.action_offset[0])
        self.sensor_noise = process.sensor_noise * process.units[:, 0]

    @staticmethod
    def suits(seed):
        return Process(seed).n_loops == 1

    def linear(self):
        """Linearise it in the middle of the set points' range."""
        process, n = self.process, self.process.n_states
        nudges = 1e-6 * np.eye(n + 1)
        process.advance(nudges[:n], nudges[n:], 0.0)
        C = np.pad(process.sensors, ((0, 0), (0, n - 2)))
        return 1e6 * nudges[:n, :n], 1e6 * nudges[:n, n:] / process.action_unit, C


class Cascade(Rig):
    """A valve moves a flow, against upsets of its supply, and the flow drives a slow quantity.

    That settles or integrates, behind a second lag and a dead time. Its set point steps at the
    start. The observation is that quantity, its set point and the flow, each in its own units.
    """

    top = 0.0

    def __init__(self, seed):
        self.seed, rng = seed, np.random.default_rng([seed, 22])
        slow, quick = log_uniform(rng, [12, 1.5], [40, 5])
        middle, leak = slow * rng.uniform(0.05, 0.3), float(rng.random() < 0.7)
        a, b, c = 1 - np.exp(-1 / np.array([quick, middle, slow]))
        n_late, valve_gain = int(rng.uniform(0, slow / 5)), rng.choice([-1, 1]) * rng.uniform(1, 2)
        gain = rng.uniform(1.5, 4) * (1 if leak else 0.6)
        # The states are the valve, the flow, the flow on its way, the second lag and the quantity.
        self.A = A = np.eye(4 + n_late, k=-1)
        A[1, :2], A[-2, -3:-1], A[-1, -2:] = (
            (a * valve_gain, 1 - a),
            (b, 1 - b),
            (c * gain, 1 - c * leak),
        )
        self.units, self.range = 10 ** rng.uniform(-1, 2, 2), rng.choice([1.0, 50.0])
        self.offsets = self.units * rng.uniform(0, 8, 2)
        self.noise, self.upset = log_uniform(rng, [2e-3, 5e-3], [2e-2, 6e-2]), rng.uniform(0.1, 0.4)
        self.power, self.move_price = rng.choice([1, 2]), log_uniform(rng, 0.05, 1)
        self.horizon, self.unit = int(5 * (slow + n_late)), self.units[0]
        self.sensor_noise = np.array([self.noise[0], 0, self.noise[1]]) * self.units[[0, 0, 1]]
        self.env = self._simulator(self._initial, self._step, 4, 3).as_env()
        self.n_episodes = N_STEPS // self.horizon
        first = rng.standard_normal((self.n_episodes, 4))
        later = rng.standard_normal((self.horizon, self.n_episodes, 3))

        def step(states, actions, noise):
            return self._step(
                states, actions, later[states[:, 5].astype(int), states[:, 7].astype(int)]
            )

        self.fixed = self._simulator(lambda noise: self._initial(first), step, 0, 0)
        outer = PID(
            measurement=0,
            set_point=1,
            kp=self.units[1] / self.units[0] / gain,
            dt=1,
            bias=self.offsets[1],
        )
        kp = self.range / self.units[1] / valve_gain
        self.form = PID(measurement=2, set_point=outer, kp=kp, dt=1, bias=self.range)

    @staticmethod
    def suits(seed):
        return True

    def _simulator(self, initial, step, n_initial_noise, n_step_noise):
        return Simulator(
            Box(-np.inf, np.inf, (3,), float),
            Box(0, 2 * self.range, (1,), float),
            initial=initial,
            step=step,
            observe=lambda x: self.offsets[[0, 0, 1]] + self.units[[0, 0, 1]] * x[:, :3],
            n_initial_noise=n_initial_noise,
            n_step_noise=n_step_noise,
            max_episode_steps=self.horizon,
        )

    def _initial(self, noise):
        """A state has three readings, two upsets, the time, that of the upset, the lane and x."""
        goal, before, after, moment = 2 * ndtr(noise.T) - 1
        zero, goal = 0 * goal, (goal + np.sign(goal)) / 2
        clock = zero, self.horizon * (0.55 + moment / 6), np.arange(len(goal))
        others = zero, goal, zero, 0.3 * self.upset * before, self.upset * after, *clock
        return np.column_stack([*others, np.zeros((len(goal), len(self.A)))])

    def _step(self, states, actions, noise):
        new, valve = states.copy(), actions[:, 0] / self.range - 1
        x = new[:, 8:]
        x[:] = states[:, 8:] @ self.A.T
        upset = np.where(states[:, 5] < states[:, 6], states[:, 3], states[:, 4])
        x[:, 1] += (1 - self.A[1, 1]) * (upset + 0.03 * noise[:, 2])
        x[:, 0], new[:, 5] = valve, states[:, 5] + 1
        new[:, [0, 2]] = x[:, [-1, 1]] + self.noise * noise[:, :2]
        costs = np.abs(new[:, 1] - x[:, -1]) ** self.power
        return new, -costs - self.move_price * (valve - states[:, 8]) ** 2, np.zeros(len(x), bool)

    def linear(self):
        C = np.zeros((3, len(self.A)))
        C[0, -1], C[2, 1] = self.units
        return self.A, np.eye(len(self.A), 1) / self.range, C


def seeds_of(kind, n, first=FIRST_SEED, **options):
    return list(islice((x for x in count(first) if kind.suits(x, **options)), n))
