"""Small plants, each with a reference controller. Run this file for the references' returns.

They vary what users vary: units, set points, noise, episode length, stability, sparse rewards and
discrete actions. Defaults are tuned on `TUNING` alone, and `HELD_OUT` tests them.
"""

from functools import cached_property

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.linalg import expm, solve_discrete_are
from scipy.special import ndtr

from sklpg import Simulator
from sklpg._policies import ChainedActor
from sklpg._running import own_policy


def uniform(noise, low, high):
    return low + (np.asarray(high) - low) * ndtr(noise)


def box(low, high, size):
    return Box(low, high, (size,), np.float64)


class Plant(Simulator):
    """Every reward is minus a cost. The reference is linear: ``gains @ obs + bias``."""

    actions, n_starts, n_noises, bias = box(-1, 1, 1), 1, 0, 0.0

    def __init__(self):
        super().__init__(
            box(-np.inf, np.inf, np.shape(self.gains)[1]),
            self.actions,
            initial=self.start,
            step=self.move,
            observe=self.measure,
            n_initial_noise=self.n_starts,
            n_step_noise=self.n_noises,
            max_episode_steps=self.horizon,
        )

    def measure(self, x):
        return x

    def reference(self, obs):
        z = obs @ np.transpose(self.gains) + self.bias
        if isinstance(self.actions, Discrete):
            return z.argmax(axis=-1)
        return np.clip(z, self.actions.low, self.actions.high)

    def mean_return(self, predict, n=400, seed=2**40):
        """Of a batched controller, always on the same episodes."""
        rng = np.random.default_rng(seed)
        x, total, alive = self.start(rng.standard_normal((n, self.n_starts))), 0.0, np.ones(n, bool)
        for _ in range(self.horizon):
            noise = rng.standard_normal((n, self.n_noises))
            following, rewards, ended, *_ = self.move(x, predict(self.measure(x)), noise)
            total, alive = total + rewards @ alive, alive & ~np.asarray(ended)
            x = np.where(alive[:, None], following, x)
        return total / n

    @cached_property
    def reference_return(self):
        return self.mean_return(self.reference)

    def return_of(self, estimator):
        return self.mean_return(estimator.predict)

    def cost_ratio(self, estimator):
        """A plant counts as solved at 1.1 or less."""
        return self.return_of(estimator) / self.reference_return


class Linear(Plant):
    """``dx/dt = A x + B u`` with noise, a quadratic cost, and Riccati's gain as its reference."""

    noise, unit, offset = 0.0, 1.0, 0.0  # it is observed as unit * x + offset

    def __init__(self):
        a, b = np.array(self.A, float), np.array(self.B, float)
        n, k = b.shape
        self.held = expm(self.dt * np.block([[a, b], [np.zeros((k, n + k))]]))[:n]
        a, b, q, r = self.held[:, :n], self.held[:, n:], np.diag(self.Q), np.diag(self.R)
        p = solve_discrete_are(a, b, q, r)
        self.gains = -np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a) / self.unit
        self.bias, self.n_starts, self.n_noises = -self.gains @ np.resize(self.offset, n), n, n
        self.prices = -np.append(self.Q, self.R)
        super().__init__()

    def start(self, noise):
        return noise * self.spread

    def measure(self, x):
        return x * self.unit + self.offset

    def move(self, x, u, noise):
        both = np.concatenate([x, u], axis=1)
        return both.dot(self.held.T) + noise * self.noise, (both * both).dot(self.prices), False


class FourTanks(Plant):
    """Johansson (2000): four levels in cm and two set points; two pumps in volts."""

    horizon, actions, n_starts = 100, box(0, 10, 2), 7
    gains, bias = [[-6, 0, 0, 0, 6, 0], [0, -6, 0, 0, 0, 6]], 3
    areas, outlets = np.array([28, 32, 28, 32]), np.array([0.071, 0.057, 0.071, 0.057])
    drains = 3 * 1962**0.5 * outlets[:, None] * (np.eye(4, k=-2) - np.eye(4)) / areas
    pumps = 3 * np.array([[2.33, 0, 0, 1], [0, 2.01, 1.34, 0]]) / areas

    def start(self, noise):
        levels = [12.4, 12.7, 1.8, 1.4] * uniform(noise[:, :4], 0.8, 1.2)
        return np.hstack(
            [levels, uniform(noise[:, 4:5], 10.5, 14.5) + uniform(noise[:, 5:], -1, 1)]
        )

    def move(self, x, volts, noise):
        x, flows = x.copy(), np.sqrt(x[:, :4]).dot(self.drains) + volts.dot(self.pumps)
        x[:, :4] = np.minimum(np.maximum(x[:, :4] + flows, 0), 40)
        return x, -((x[:, :2] - x[:, 4:]) ** 2 + 0.01 * (volts - 3) ** 2).sum(axis=1), False


class ServoTerms(Plant):
    """A mass under an unknown load. It shows its position two steps late, with sum and change."""

    horizon, actions, n_starts, n_noises = 200, box(-10, 10, 1), 2, 1
    gains, rough = np.array([[-20, -1, -130.0]]), np.array([[-6, -0.15, -40.0]])

    def start(self, noise):
        position, load = uniform(noise, -np.array([1, 3]), [1, 3]).T
        return np.array([position, position, 0 * load, position, position, 0 * load, load]).T

    def measure(self, x):
        return x[:, :3]

    def move(self, x, force, noise):
        seen, total, _, late, position, speed, load = x.T
        speed = 0.985 * speed + 0.05 * (force[:, 0] + load)
        moved, now = position + 0.05 * speed, late + 0.002 * noise[:, 0]
        x = np.array([now, total + now, now - seen, position, moved, speed, load]).T
        return x, -np.abs(moved) - 0.001 * force[:, 0] ** 2, False


class Hidden(Plant):
    """It needs ``memory``. The reference's gains are on the terms of ``memory="pid"``."""

    n_seen = 1

    def __init__(self):
        super().__init__()
        self.observation_space = box(-np.inf, np.inf, self.n_seen)

    def measure(self, x):
        return x[:, : self.n_seen]

    def pid(self, gains, bias=0.0):
        """A batched controller for one run of `mean_return`."""
        total, last = 0.0, None

        def predict(obs):
            nonlocal total, last
            total, change, last = total + obs, obs - (obs if last is None else last), obs
            z = np.hstack([obs, total, change]) @ np.transpose(gains) + bias
            return np.clip(z, self.actions.low, self.actions.high)

        return predict

    @property
    def reference(self):
        return self.pid(self.gains, self.bias)

    def return_of(self, estimator):
        policy = own_policy(estimator)
        act = ChainedActor(policy.actor(), None, policy.terms).start(0, None)
        low, high = self.actions.low, self.actions.high
        return self.mean_return(lambda obs: act(obs, np.arange(len(obs))).clip(low, high))


class Servo(Hidden, ServoTerms):
    """The same mass, of which only the late position is seen."""


class Oven(Hidden):
    """The error of an oven's temperature. The heater's own heat and the losses are not seen."""

    horizon, actions, n_starts, n_noises = 120, box(0, 100, 1), 2, 1
    gains, bias = [[-187, -1.1, -187]], 45

    def start(self, noise):
        error, losses = uniform(noise, np.array([-3, 25]), [3, 65]).T
        return np.array([error, 45 + 0 * error, losses]).T

    def move(self, x, power, noise):
        error, heat, losses = x.T
        heat = 0.85 * heat + 0.15 * power[:, 0]
        error = 0.99 * error + 0.02 * (heat - losses) + 0.02 * noise[:, 0]
        return (
            np.array([error, heat, losses]).T,
            -np.abs(error) - 1e-4 * (power[:, 0] - losses) ** 2,
            False,
        )


class Spring(Hidden):
    """A mass on a spring with hardly any damping. Its speed is not seen."""

    horizon, n_starts, n_noises, gains = 60, 2, 1, [[-0.8, 0, -6.3]]

    def start(self, noise):
        return uniform(noise, -1, 1)

    def move(self, x, force, noise):
        speed = 0.995 * x[:, 1] + 0.2 * (force[:, 0] - x[:, 0]) + 0.02 * noise[:, 0]
        position = x[:, 0] + 0.2 * speed
        return np.array([position, speed]).T, -(position**2) - 0.3 * force[:, 0] ** 2, False


class Reactor(Plant):
    """Seborg's stirred tank. Heat raises the conversion, and each step above 345 K costs 1."""

    horizon, actions, n_starts, n_noises = 100, box(280, 320, 1), 2, 1
    gains, bias = [[0, -6]], 302 + 6 * 342

    def start(self, noise):
        return uniform(noise, np.array([0.8, 318]), [0.9, 328])

    def move(self, x, coolant, noise):
        (left, kelvin), inflow = x.T, 350 + 2 * noise[:, 0] + 2.092 * coolant[:, 0]
        for _ in range(5):
            rate = 7.2e10 * np.exp(-8750 / kelvin)
            left = (left + 0.01) / (1.01 + 0.01 * rate)
            kelvin = kelvin + 0.01 * (inflow - 3.092 * kelvin + 209.2 * rate * left)
        return np.array([left, kelvin]).T, 1 - left, False, 1.0 * (kelvin > 345)


class Stage(Linear):
    """A positioning stage, seen in micrometres about a far origin."""

    A, B, Q, R, dt, spread = [[0, 1], [0, 0]], [[0], [1]], [1, 1], [1], 0.2, 1
    horizon, actions, unit, offset = 40, box(-10, 10, 1), 1000, [25_000, 0]


class Runaway(Linear):
    """A slightly unstable pair of states, with noise, and far more force than it needs."""

    A, B, Q, R, dt, spread = [[0.2, 1], [0, 0.1]], [[0], [1]], [1, 0.1], [0.1], 0.1, 1
    horizon, actions, noise = 60, box(-50, 50, 1), 0.03


class Thermostat(Plant):
    """A room, its set point and the weather, in kelvin. The heater is on or off."""

    horizon, actions, n_starts, n_noises = 96, Discrete(2), 3, 1
    gains = [[0, 0, 0], [-1, 1, 0]]

    def start(self, noise):
        return uniform(noise, np.array([289, 291, 273]), [295, 295, 285])

    def move(self, x, on, noise):
        x = x.copy()
        x[:, 0] += 0.03 * (x[:, 2] - x[:, 0]) + 0.9 * on + 0.05 * noise[:, 0]
        return x, -np.abs(x[:, 0] - x[:, 1]) - 0.05 * on, False


class Motor(Plant):
    """A motor's speed in rpm, its current, and a set point that holds for the episode."""

    horizon, actions, n_noises = 50, box(0, 24, 1), 1
    gains = [[-0.033, -0.76, 0.04]]

    def start(self, noise):
        goal = uniform(noise[:, 0], 800, 2800)
        return np.array([0.7 * goal, 0 * goal, goal]).T

    def move(self, x, volts, noise):
        speed, current, goal = x.T
        current = 0.5 * current + 0.5 * (volts[:, 0] - 0.005 * speed)
        speed = 0.98 * speed + 20 * current + 5 * noise[:, 0]
        cost = ((speed - goal) / 100) ** 2 + 0.02 * current**2
        return np.array([speed, current, goal]).T, -cost, False


class Inventory(Plant):
    """Stock, and the order that is on its way, under a very noisy demand."""

    horizon, actions, n_starts, n_noises = 30, box(0, 100, 1), 2, 1
    gains, bias = [[-1, -1]], 49.5

    def start(self, noise):
        return uniform(noise, 0, 30)

    def move(self, x, order, noise):
        stock = x[:, 0] + x[:, 1] - np.maximum(20 + 8 * noise[:, 0], 0)
        return np.array([stock, order[:, 0]]).T, -np.maximum(stock, -4 * stock), False


class Docking(Plant):
    """Sparse: every step costs 1, until the craft is near the dock and slow."""

    horizon, n_starts, gains = 80, 2, [[-13, -10.4]]

    def start(self, noise):
        return uniform(noise, np.array([1, -0.3]), [2, 0.3])

    def move(self, x, thrust, noise):
        speed = x[:, 1] + 0.1 * thrust[:, 0]
        x = np.array([x[:, 0] + 0.1 * speed, speed]).T
        return x, -np.ones(len(x)), np.abs(x).max(axis=1) < 0.3


class Follower(Linear):
    """A car behind another: the gap in metres, its rate, and an acceleration that lags."""

    A, B = [[0, 1, 0], [0, 0, -1], [0, 0, -2]], [[0], [0], [2]]
    Q, R, dt, spread, noise = [0.1, 0.3, 0], [1], 0.25, [4, 1, 0.2], [0, 0.1, 0]
    horizon, actions, offset = 80, box(-6, 3, 1), [30, 0, 0]


class Levitator(Linear):
    """A ball under a magnet, in metres. It is unstable, and dropping it ends the episode."""

    A, B, Q, R, dt = [[0, 1], [400, 0]], [[0], [-20]], [1e5, 10], [5], 0.005
    horizon, spread, noise, offset = 100, [0.002, 0.01], [0, 0.002], [0.02, 0]

    def move(self, x, u, noise):
        x, rewards, _ = super().move(x, u, noise)
        dropped = np.abs(x[:, 0]) > 0.015
        return x, rewards - 3000 * dropped, dropped


class Ship(Plant):
    """Nomoto's ship in waves, in degrees, with three rudder positions and long episodes."""

    horizon, actions, n_noises = 250, Discrete(3), 1
    gains, bias = [[3, 10], [0, 0], [-3, -10]], [0, 1, 0]

    def start(self, noise):
        return np.hstack([uniform(noise, -40, 40), 0 * noise])

    def move(self, x, rudder, noise):
        turning = 0.92 * x[:, 1] + 0.12 * (rudder - 1) + 0.04 * noise[:, 0]
        heading = x[:, 0] + turning
        return np.array([heading, turning]).T, -np.abs(heading) - 0.5 * (rudder != 1), False


class Dosing(Plant):
    """Ten doses of a reagent in mol/l, against an inflow that is measured. All is tiny."""

    horizon, actions, n_starts, n_noises = 10, box(0, 1e-3, 1), 2, 1
    gains, bias = [[-1.4, 2]], 4e-4

    def start(self, noise):
        return uniform(noise, np.array([1e-4, 0]), [3e-4, 2e-4])

    def move(self, x, dose, noise):
        level = 0.7 * x[:, 0] + 0.5 * dose[:, 0] - x[:, 1] + 1e-5 * noise[:, 0]
        return np.array([level, x[:, 1]]).T, -((level - 2e-4) ** 2), False


class Office(Plant):
    """A room whose comfort counts only in office hours. It sees the hour and the weekday."""

    actions, gains, horizon, n_noises = box(0, 1, 1), [[0, 0, 0]], 168, 1

    def start(self, noise):
        return np.column_stack([17 + noise[:, 0], 0 * noise[:, 0]])

    def measure(self, x):
        return np.column_stack([x[:, 0], x[:, 1] % 24, x[:, 1] // 24 % 7])

    def move(self, x, heat, noise):
        warmth, hour, day = self.measure(x).T
        warmth = warmth + 0.06 * (4 - warmth) + 3 * heat[:, 0] + 0.05 * noise[:, 0]
        discomfort = np.maximum(np.abs(warmth - 22) - 2, 0) ** 2 / 2
        cost = heat[:, 0] + (hour >= 8) * (hour < 18) * (day < 5) * discomfort
        return np.column_stack([warmth, x[:, 1] + 1]), -cost, False

    def reference(self, obs):
        """A thermostat on a timetable."""
        warmth, hour, day = np.moveaxis(obs, -1, 0)
        heat = np.clip((20.3 - warmth - 0.06 * (4 - warmth)) / 3, 0, 1)
        return (heat * (hour >= 2) * (hour < 17) * (day < 5))[..., None]


TUNING = [FourTanks, ServoTerms, Stage, Runaway, Thermostat, Motor, Inventory, Docking]
HELD_OUT = [Follower, Levitator, Ship, Dosing]
HIDDEN = [Servo, Oven, Spring]

if __name__ == "__main__":
    for cls in [*TUNING, *HELD_OUT, *HIDDEN, Reactor]:
        print(f"{cls.__name__}: {cls().reference_return:.4g}")
