"""Write the pickles of the current format, with their predictions, as test data.

Run it once per new format, with ``tests`` on the path and pandas installed. Use the oldest allowed
dependencies, so that all can read the file. It never replaces one: later versions must go on
loading what was saved.
"""

import lzma
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
from everyone import Elite, Momentum, every_form
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from problems import Toy
from set_points import motor, tank

import sklpg
from sklpg import critics, features
from sklpg._format import FORMAT
from sklpg._models.simulator import advance

SHORT = {"total_steps": 3000, "max_episode_steps": 5, "random_state": 0}


def cases():
    """A name, a fitted object, the method to call on observations, and the task."""
    for name, cls in sklpg.all_estimators():
        only = {"SARSA": "CartPole-v1"} | dict.fromkeys(
            ["DPG", "GuidedPolicySearch", "SVG"], "Pendulum-v1"
        )
        for task in [only[name]] if name in only else ["CartPole-v1", "Pendulum-v1"]:
            for kind in "linear", "rbf", "fourier":
                size = {} if kind == "linear" else {"features__n_components": 4}
                fitted = cls(features=kind, **SHORT).set_params(**size).fit(task)
                yield f"{name}-{kind}-{task}", fitted, "predict", task
    task = "Pendulum-v1"
    others = [sklpg.NPG(critic=x) for x in ("lstd", critics.TDCritic())]
    for estimator in *others, *(x for x in every_form() if not repr(x).endswith("()")):
        yield repr(estimator), estimator.set_params(**SHORT).fit(task), "predict", task
    for cls in Elite, Momentum:
        yield cls.__name__, cls(**SHORT).fit(task), "predict", task
    memory = sklpg.Memory(sums=True, n_actions=1)
    npg = sklpg.NPG(memory=memory, fit_intercept=False, **SHORT).fit(task)
    yield "memory", sklpg.Controller(npg), "__call__", task
    law = sklpg.FunctionPolicy(np.dot, [1, 0, -1], bounds=(-3, 3))
    yield "function", sklpg.CMAES(policy=law, **SHORT).fit(task), "predict", task
    dyna = sklpg.Dyna(sklpg.NPG(total_steps=500), **SHORT | {"total_steps": 60})
    yield "Dyna", dyna.fit(task), "predict", task
    auto = sklpg.AutoPolicy(candidates=[sklpg.NPG(), sklpg.CMAES()], **SHORT)
    yield "AutoPolicy", auto.fit(task), "predict", task
    auto = sklpg.AutoPolicy(candidates=[dyna], **SHORT | {"total_steps": 60})
    auto.tell(
        sklpg.rollout(lambda obs: [np.sin(9 * obs[2])], task, n_episodes=4, max_episode_steps=5)
    ).ask()
    yield "AutoPolicy after ask", auto, "predict", task
    frame = sklpg.rollout(lambda obs: [obs[0] - obs[2]], task, n_episodes=2, max_episode_steps=9)
    frame = frame.to_dataframe().assign(cost=lambda x: x["x1"].clip(lower=x["x1"].median()))
    frame["cost"] -= frame["cost"].min()
    spaces = {x: getattr(gym.make(task), x) for x in ("observation_space", "action_space")}
    auto = sklpg.AutoPolicy(policy=law, cost_limit=9, **SHORT | {"total_steps": 20})
    auto.tell(sklpg.Episodes.from_dataframe(frame, cost="cost", **spaces), [1, 0, -1]).ask()
    yield "a rig with costs", auto.set_params(cost_limit=None), "predict", task
    taken = []
    sklpg.PPO(**SHORT, batch_size=300).fit(task, callback=lambda x: taken.append(pickle.dumps(x)))
    yield "from a callback", pickle.loads(taken[-2]), "predict", task
    logs = sklpg.rollout(sklpg.NPG(**SHORT).fit(task), task, n_episodes=4)
    for cls in sklpg.DPG, sklpg.OffPAC, sklpg.ImportanceSampledPG:
        yield f"{cls.__name__} on logs", cls(**SHORT).fit(logs), "predict", task
    yield "initial_policy", sklpg.NPG(initial_policy=logs, **SHORT).fit(task), "predict", task
    for cls in critics.RidgeCritic, critics.LSTDCritic, critics.TDCritic:
        yield cls.__name__, cls(total_steps=500, random_state=0).fit(logs), "predict", task
    rbf = features.RBFFeatures(4, random_state=0)
    for step in rbf, features.FourierFeatures(4, random_state=0), features.OnObservations(rbf):
        yield type(step).__name__, step.fit(task), "transform", task


def call(fitted, method, obs):
    """A Controller takes rows of observations one after another, so that its memory shows."""
    if method == "__call__" and np.ndim(obs) == 2:
        return np.array([fitted(x) for x in obs])
    if method == "step":
        return steps_of(fitted, obs)
    return getattr(fitted, method)(obs)


def steps_of(simulator, actions):
    """Return a model's mean observations and rewards. The actions have a row for each step."""
    states, rows = simulator.initial(np.linspace(-1, 1, actions.shape[1])[:, None]), []
    for action in actions:
        states, guess = advance(simulator, states, action, None)
        rows.append(np.hstack([guess.obs, guess.paid]))
    return np.array(rows)


def entry(fitted, method, task, obs):
    saved = {"pickle": pickle.dumps(fitted, 4), "method": method, "task": task}
    return saved | {"obs": obs, "result": call(fitted, method, obs)}


if __name__ == "__main__":
    entries, rng = {}, np.random.default_rng(0)
    for name, fitted, method, task in cases():
        obs = rng.uniform(-1, 1, (16, *gym.make(task).observation_space.shape))
        entries[name] = entry(fitted, method, task, obs)
    parts = [Discrete(3, start=-1), MultiBinary(2), MultiDiscrete([2, 3]), Box(0, 9, (2,), int)]
    space = Dict(b=Tuple(parts), a=Box(-1, 1, (2, 2)))
    fitted = sklpg.NPG(**SHORT).fit(Toy(space, space, lambda obs, action: action["a"].sum()))
    entries["nested"] = entry(fitted, "predict", None, [space.sample() for _ in range(4)])
    plant = sklpg.simulators.LQR(
        [[0.9]], [[1.0]], noise_std=0.1, max_action=2, max_episode_steps=20
    )
    memory = sklpg.Memory(sums=[0], differences=True, smoothing=0.5)
    auto = sklpg.AutoPolicy(total_steps=300, memory=memory, random_state=0).fit(plant)
    entries["a linear model"] = entry(sklpg.Controller(auto), "__call__", plant, [0.3])
    for make in tank, motor:  # a plant's own functions cannot be pickled
        auto = sklpg.AutoPolicy(total_steps=600, memory="auto", random_state=0).fit(make())
        obs = rng.uniform(-1, 1, (8, *auto.observation_space_.shape))
        entries[make.__name__] = entry(sklpg.Controller(auto), "__call__", make, obs)
        actions = rng.uniform(-1, 1, (6, 4, *auto.action_space_.shape))
        entries[f"a model of the {make.__name__}"] = entry(auto.simulator_, "step", None, actions)
    law = sklpg.PID(measurement=0, set_point=1, kp=0.3, ti=9.0, td=0.5, dt=1)
    auto = sklpg.AutoPolicy(policy=law, total_steps=200, random_state=0)
    auto.tell(sklpg.rollout(law, tank(), n_episodes=1), law).tell(None, auto.ask()).ask()
    entries["a PID"] = entry(sklpg.Controller(auto), "__call__", tank, rng.uniform(-1, 1, (8, 4)))
    with lzma.open(Path(__file__).with_name(f"format_{FORMAT}.pkl.xz"), "xb") as file:
        pickle.dump(entries, file, 4)
