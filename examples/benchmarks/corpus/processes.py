"""The chemical processes of pcgym, against the better of a tuned PID and a tuned LQR.

The package gives the equations, and leaves the ranges and set points to the user. Ranges and
initial states follow its examples and the defaults in its repository. A process either repeats one
schedule of set points, as the examples do, or draws a new schedule for each episode. The whole
state is measured without noise, so an LQG needs no filter and is an LQR.

The package's nonlinear MPC is not the reference, since it runs on a simulator of its own and reads
the set points from the settings, where a policy has only the observation.
"""

from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product

import gymnasium as gym
import numpy as np
from scipy.linalg import block_diag, solve_discrete_are
from scipy.optimize import differential_evolution, least_squares, minimize

from .entry import Entry, cost_threshold, load

PACKAGE = "pcgym"
KNOWN_FAMILIES = {"stirred tank", "four tanks", "extraction", "nonsmooth"}
threshold = cost_threshold

_N_STEPS = 60


@dataclass(frozen=True)
class Plant:
    """The settings of a process.

    ``states`` has the initial, lowest and highest value of each state, and ``inputs`` has the range
    of each input. ``set_points`` and ``disturbances`` map names to the values that are taken in
    turn or, if ``drawn``, to the range from which three values are drawn. ``loops`` has a row for
    each input, which marks the errors that its PID acts on. By default it acts on all.
    """

    family: str
    model: str
    duration: float
    states: list
    inputs: list
    set_points: dict
    drawn: bool = True
    disturbances: dict = field(default_factory=dict)
    loops: list | None = None


def _within(low, high, *starts):
    return [(start, low, high) for start in starts]


_CSTR = "stirred tank", "cstr", 26, [(0.8, 0.7, 1), (330, 300, 350)], [(295, 302)]
_LEVELS = _within(0, 0.6, 0.141, 0.112, 0.072, 0.42)
_TANKS = "four tanks", "four_tank", 1000, _LEVELS, [(0.1, 10)] * 2
_CROSSED = [[0, 1], [1, 0]]
_FLOWS = [(5, 500), (10, 1000)]
_STAGES = _within(0, 1, 0.55, 0.3, 0.45, 0.25, 0.4, 0.2, 0.35, 0.15, 0.25, 0.1)
_COLUMN = "extraction", "multistage_extraction", 60, _STAGES, _FLOWS

# The crystalliser and the biofilm are left out, since their integration fails on inputs in range.
PLANTS = {
    "cstr": Plant(*_CSTR, {"Ca": [0.85, 0.9, 0.87]}, drawn=False),
    "cstr-disturbed": Plant(*_CSTR, {"Ca": [0.84, 0.9]}, disturbances={"Ti": [347, 352]}),
    "four-tank": Plant(*_TANKS, {"h3": [0.5, 0.1], "h4": [0.2, 0.3]}, False, loops=_CROSSED),
    "four-tank-drawn": Plant(*_TANKS, {"h3": [0.1, 0.5], "h4": [0.1, 0.4]}, loops=_CROSSED),
    "extraction": Plant(*_COLUMN, {"X5": [0.3, 0.4, 0.3]}, drawn=False),
    "extraction-disturbed": Plant(*_COLUMN, {"X5": [0.2, 0.4]}, disturbances={"X0": [0.5, 0.7]}),
    "reactive-extraction": Plant(
        "extraction",
        "multistage_extraction_reactive",
        60,
        _within(0, 2, *[1, 0, 1, 0] * 5),
        _FLOWS,
        {"XA5": [1.92, 1.98]},
    ),
    "nonsmooth": Plant(
        "nonsmooth", "nonsmooth_control", 12, _within(-1, 1, 0, 0), [(-1, 1)], {"X1": [-0.4, 0.4]}
    ),
    "first-order": Plant(
        "first order", "first_order_system", 10, [(0.1, 0, 1)], [(0, 1)], {"x": [0.1, 0.9]}
    ),
    "recycle": Plant(
        "tanks with recycle",
        "cstr_series_recycle",
        60,
        [(90, 0, 100), (310, 290, 400), (85, 0, 100), (310, 290, 400)],
        [(0.001, 0.01)] * 2 + [(290, 320)] * 2,
        {"T2": [298, 301]},
    ),
    "distillation": Plant(
        "distillation",
        "distillation_column",
        600,
        _within(0, 1, 0.85, 0.75, 0.6, 0.4, 0.2, 0.15, 0.1, 0.05, 0.02),
        [(1, 10), (80, 300)],
        {"X0": [0.3, 0.55]},
    ),
    "heat-exchanger": Plant(
        "heat exchanger",
        "heat_exchanger",
        120,
        _within(280, 400, *[350, 340, 310] * 8),
        [(0.5, 5), (0.5, 5), (340, 360), (300, 320)],
        {"Tt8": [315, 335]},
    ),
    "polymerisation": Plant(
        "polymerisation",
        "polymerisation_reactor",
        30,
        [(340, 300, 400), (5, 0, 10), (0.3, 0, 1)],
        [(0.1, 2), (320, 360), (4, 8), (0.3, 1)],
        {"M": [1.5, 3.5]},
    ),
}


class _Equations:
    """One of the package's models. Several of them unpack vectors, which CasADi's forbid."""

    def __init__(self, name):
        self.model = getattr(load("pcgym").model_classes, name)()
        self.model.int_method = "casadi"

    def info(self):
        return {"disturbances": [], **self.model.info()}

    def __call__(self, x, u):
        from casadi import vertsplit

        if self.info()["disturbances"]:
            return self.model(x, u)
        return self.model(vertsplit(x), vertsplit(u))


def _ranges(rows):
    return dict(zip(("low", "high"), np.array(rows, float).T))


def _settings(plant):
    """Give pcgym's settings. A set point is scaled like its state, and so is its error's cost."""
    names = _Equations(plant.model).info()["states"]
    tracked = {name: plant.states[names.index(name)][1:] for name in plant.set_points}
    settings = {
        "model": plant.model,
        "custom_model": _Equations(plant.model),
        "N": _N_STEPS,
        "tsim": plant.duration,
        "x0": np.array([x[0] for x in plant.states] + [0] * len(tracked), float),
        "SP": dict.fromkeys(tracked),
        "o_space": _ranges([*(x[1:] for x in plant.states), *tracked.values()]),
        "a_space": _ranges(plant.inputs),
        "r_scale": {name: 100 / (high - low) ** 2 for name, (low, high) in tracked.items()},
    }
    if plant.disturbances:
        settings["disturbances"] = dict.fromkeys(plant.disturbances)
        settings["disturbance_bounds"] = _ranges(list(plant.disturbances.values()))
    return settings


@cache
def _integrator(name):
    package = load("pcgym")
    engine = package.integrator.integration_engine(package.make_env, _settings(PLANTS[name]))
    return engine.discretise_model(engine.casadi_model_func, engine.env.dt)


class Process(gym.Wrapper):
    """A process of the package, which is given its schedules at the start of each episode."""

    def __init__(self, name):
        self.name, self.plant = name, PLANTS[name]
        super().__init__(load("pcgym").make_env(_settings(self.plant)))
        self.rng = np.random.default_rng()
        names = self.env.model.info()["states"]
        self.tracked = [names.index(x) for x in self.plant.set_points]

    def _schedule(self, values):
        if not self.plant.drawn:
            return np.repeat(values, _N_STEPS // len(values))
        changes = self.rng.integers([15, 35], [26, 46])
        return np.repeat(self.rng.uniform(*values, 3), np.diff([0, *changes, _N_STEPS]))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        env = self.env
        env.SP = {name: self._schedule(x) for name, x in self.plant.set_points.items()}
        env.disturbances = {name: self._schedule(x) for name, x in self.plant.disturbances.items()}
        env.env_params["x0"][env.Nx_oracle :] = [x[0] for x in env.SP.values()]
        result = env.reset()
        # The package builds the same integrator anew at every step, which is most of a step's cost.
        env.int_eng = _KeptIntegrator(self.name)
        return result

    def errors(self, obs):
        """Give each set point less its measurement."""
        return obs[len(self.plant.states) :][: len(self.tracked)] - obs[self.tracked]


@dataclass
class _KeptIntegrator:
    name: str

    def casadi_step(self, state, inputs):
        return _integrator(self.name)(x0=state[: len(PLANTS[self.name].states)], p=inputs)


class PID:
    """PIDs from errors to inputs, with a bias. An input's sum stands still at its limits."""

    def __init__(self, env, settings):
        self.errors = env.errors
        self.bias, self.kp, self.ki, self.kd = (
            np.array(settings[x]) for x in ("bias", "kp", "ki", "kd")
        )

    def reset(self):
        self.total, self.last = 0.0, None

    def __call__(self, obs):
        error = self.errors(obs)
        change, self.last = error - (error if self.last is None else self.last), error
        added = self.ki @ error
        output = self.bias + self.kp @ error + self.total + added + self.kd @ change
        self.total = self.total + added * ((np.abs(output) < 1) | (output * added < 0))
        return output.clip(-1, 1)


class LQR:
    """An LQR that moves the inputs by the errors and the state's changes, so leaves no offset."""

    def __init__(self, env, settings):
        self.errors, self.n_states = env.errors, len(env.plant.states)
        self.bias, self.gain = np.array(settings["bias"]), np.array(settings["gain"])

    def reset(self):
        self.action, self.last = self.bias, None

    def __call__(self, obs):
        state = obs[: self.n_states]
        change, self.last = state - (state if self.last is None else self.last), state
        self.action = (self.action - self.gain @ np.append(change, self.errors(obs))).clip(-1, 1)
        return self.action


def controller(env, settings):
    return {"PID": PID, "LQR": LQR}[settings["kind"]](env, settings)


def _trace(env, settings):
    """Give the observations, actions and rewards of the episodes for tuning."""
    law, rows = controller(env, settings), []
    for seed in range(4 if env.plant.drawn else 1):
        law.reset()
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            action = law(obs)
            obs, reward, done, _, _ = env.step(action)
            rows.append((obs, action, reward))
    return [np.array(x) for x in zip(*rows)]


def _cost(env, settings):
    try:
        return np.nan_to_num(-_trace(env, settings)[2].sum(), nan=np.inf)
    except RuntimeError:  # The integrator gives up on some wild inputs.
        return np.inf


def _best_pid(env):
    """Search widely for the gains, and then refine them."""
    shape = len(env.plant.inputs), len(env.tracked)
    loops = np.array(env.plant.loops or np.ones(shape), bool)

    def settings(numbers):
        gains = np.zeros((3, *shape))
        gains[:, loops] = np.sinh(numbers[shape[0] :]).reshape(3, -1)
        named = dict(zip(("kp", "ki", "kd"), gains.tolist()))
        return {"kind": "PID", "bias": numbers[: shape[0]].tolist(), **named}

    def residuals(numbers):
        return np.sqrt(-_trace(env, settings(numbers))[2])

    highest = np.repeat([1, 6, 4, 4], [shape[0], *[loops.sum()] * 3])
    rng = np.random.default_rng(0)
    first = rng.uniform(-1, 1, (16, len(highest))) * highest * rng.uniform(0.2, 1, (16, 1))
    found = differential_evolution(
        lambda x: _cost(env, settings(x)),
        np.column_stack([-highest, highest]),
        maxiter=15 if env.plant.drawn else 60,
        init=first,
        seed=0,
        tol=1e-4,
        polish=False,
    )
    bounds = -highest - 1, highest + 1
    refined = least_squares(
        residuals, found.x, bounds=bounds, diff_step=1e-3, max_nfev=20, ftol=1e-4
    )
    return settings(refined.x)


def _linearised(env, obs, action):
    """Give the derivatives of the next state by the state and the action, in the policy's units."""
    inner, n = env.env, len(env.plant.states)
    low, high = np.array([*(x[1:] for x in env.plant.states), *env.plant.inputs], float).T
    half, info = (high - low) / 2, inner.model.info()
    loads = [info["parameters"][x] for x in info["disturbances"] if env.plant.disturbances]

    def after(point):
        found = _integrator(env.name)(x0=point[:n], p=[*point[n:], *loads])
        return found["xf"].full().ravel() / half[:n]

    point = low + half * (np.append(obs[:n], action) + 1)
    nudges = np.diag(np.minimum(half, np.abs(point) + 1e-3) / 100)
    slopes = np.transpose([after(point + x) - after(point - x) for x in nudges])
    return np.split(slopes * half / (2 * nudges.diagonal()), [n], axis=1)


def _best_lqr(env, pid):
    """Design about the mean point at which the PID works, and tune the weights and the bias."""
    observations, actions, _ = _trace(env, pid)
    A, B = _linearised(env, observations.mean(axis=0), actions.mean(axis=0))
    (n, m), k = B.shape, len(env.tracked)
    C = np.eye(n)[env.tracked]
    F, G = np.block([[A, np.zeros((n, k))], [-C @ A, np.eye(k)]]), np.vstack([B, -C @ B])

    def settings(numbers):
        R, Q = 10 ** numbers[0] * np.eye(m), block_diag(10 ** numbers[1] * C.T @ C, np.eye(k))
        P = solve_discrete_are(F, G, Q, R)
        gain = np.linalg.solve(R + G.T @ P @ G, G.T @ P @ F)
        return {"kind": "LQR", "bias": numbers[2:].tolist(), "gain": gain.tolist()}

    def cost(numbers):
        try:
            return _cost(env, settings(numbers))
        except (np.linalg.LinAlgError, ValueError):
            return np.inf

    grid = [np.array([*x, *actions.mean(axis=0)]) for x in product(range(-6, 2), (-2, 0, 1))]
    start = min(grid, key=cost)
    if cost(start) == np.inf:
        return pid
    options = {"maxfev": 60, "initial_simplex": np.vstack([start, start + 0.4 * np.eye(m + 2)])}
    return settings(minimize(cost, start, method="Nelder-Mead", options=options).x)


def tune(entry):
    env = entry.make_env()
    pid = _best_pid(env)
    return entry.best_of([pid, _best_lqr(env, pid)], n_episodes=20 if env.plant.drawn else 1)


# A process with one schedule has no chance in it, so one episode judges a controller.
ENTRIES = [
    Entry(name, plant.family, partial(Process, name), 60 if plant.drawn else 1, tune, controller)
    for name, plant in PLANTS.items()
]
