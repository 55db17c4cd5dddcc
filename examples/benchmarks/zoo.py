"""Stable-Baselines3's side of the race, built by the RL Zoo with its own tuned settings."""

import contextlib
import io
import tempfile
import warnings
from argparse import Namespace
from functools import partial
from importlib.resources import files
from pathlib import Path

import gymnasium as gym
import torch
import yaml
from race import Race
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

torch.set_num_threads(1)


def build(algorithm, task, seed, folder):
    """The Zoo's model, and its budget. Where it has no settings, the library's defaults hold."""
    tuned = yaml.safe_load((files("rl_zoo3") / "hyperparams" / f"{algorithm}.yml").read_text())
    config = Path(folder) / "settings.yml"
    known = [
        tuned[x] for x in (task.replace("-v5", v) for v in ("-v5", "-v4", "-v2")) if x in tuned
    ]
    plain = {"policy": "LinearPolicy" if algorithm == "ars" else "MlpPolicy", "n_timesteps": 10**6}
    config.write_text(yaml.safe_dump({task: [*known, plain][0]}))
    manager = ExperimentManager(
        Namespace(),
        algorithm,
        task,
        folder,
        eval_freq=-1,
        seed=seed,
        verbose=0,
        device="cpu",
        config=str(config),
    )
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return manager.setup_experiment()[0], manager.n_timesteps


def default_ppo(track, seed):
    """For a task that the Zoo does not know. Its observations and rewards are normalised."""
    envs = VecNormalize(DummyVecEnv([lambda: Monitor(track.make())]))
    return PPO("MlpPolicy", envs, seed=seed, device="cpu")


class Judge(BaseCallback):
    """Looks at the policy after each update, which is when a new rollout starts."""

    def __init__(self, race):
        super().__init__()
        self.race = race

    def predict(self, obs):
        normalizer = self.model.get_vec_normalize_env()
        obs = normalizer.normalize_obs(obs) if normalizer else obs
        return self.model.predict(obs, deterministic=True)[0]

    def _on_rollout_start(self):
        if hasattr(self.model, "weights"):  # ARS leaves its last candidate in the policy
            self.model.policy.load_from_vector(self.model.weights.cpu().numpy())
        if self.model.num_timesteps and self.race.is_over(self.predict, self.model.num_timesteps):
            raise StopIteration  # ARS ignores a callback's request to stop

    def _on_step(self):
        return True


def training_episodes(model):
    """The return and length of each, from the monitors that the Zoo puts around its instances."""
    names = "get_episode_times", "get_episode_rewards", "get_episode_lengths"
    columns = (sum(model.env.env_method(name), []) for name in names)
    return [episode[1:] for episode in sorted(zip(*columns))]


def race_peer(algorithm, track, seed, to_beat):
    """Building the model is off the clock, which favours the peer."""
    with tempfile.TemporaryDirectory() as folder:
        if track.name in gym.registry:
            model, budget = build(algorithm, track.name, seed, folder)
        else:
            model, budget = default_ppo(track, seed), 10**6
        race = Race(track, to_beat, partial(training_episodes, model))
        judge = Judge(race)
        with contextlib.suppress(StopIteration):
            model.learn(budget, callback=judge, log_interval=10**9)
            race.next_look = 0.0
            judge._on_rollout_start()  # the last policy gets a look as well
        model.env.close()
        return race.finish(model.num_timesteps)
