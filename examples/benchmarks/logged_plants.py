"""AutoPolicy on ten logged episodes of a detuned PID: does it gain, and does it do no harm?"""

import warnings
from itertools import count, islice

import numpy as np
from common import report
from corners import in_the_spaces_units
from generated import Plant
from joblib import Parallel, delayed
from references import N_EPISODES, pid, reference_of, returns_of
from rigs import detuned

from sklpg import AutoPolicy, evaluate, rollout

FIRST_SEED, N_PLANTS, N_LOGGED = 10_400, 100, 10
NOISE = 0.1  # in the actions, over half their range


class DetunedPID:
    def __init__(self, plant, noise):
        self.plant, self.gains, self.noise = plant, detuned(plant)[None], noise

    def reset(self):
        self.law, self.rng = in_the_spaces_units(self.plant, pid(self.plant, self.gains)), None

    def __call__(self, obs):
        self.rng = self.rng or np.random.default_rng(np.frombuffer(obs.tobytes(), np.uint32))
        action = self.law(obs[None])[0]
        return action + self.noise * self.plant.action_unit * self.rng.normal(size=len(action))


def measured(seed, noise):
    """The logged controller counts as it is without the noise."""
    warnings.simplefilter("ignore")
    plant = Plant(seed)
    logs = rollout(DetunedPID(plant, noise), plant, n_episodes=N_LOGGED, random_state=seed)
    memory = "auto" if plant.obs_offset.any() else "pid"  # the sum of an offset would be a clock
    auto = AutoPolicy(memory=memory, random_state=seed).fit(logs)
    truth = evaluate(auto, plant.on_fixed_episodes(N_EPISODES), n_episodes=N_EPISODES).mean
    law = pid(plant, detuned(plant)[None])
    logged = returns_of(plant, law, plant.scenarios(N_EPISODES, 0)).mean()
    low, high = auto.report_.interval
    return {
        "harmed": truth < logged - 0.05 * abs(logged),
        "closed": (truth - logged) / (max(reference_of(seed)[:2]) - logged),
        "holds": np.isfinite(high - low) and low <= truth <= high,
        "width": (high - low) / abs(truth),
        "kept": auto.leaderboard_["candidate"][0] == "the start",
    }


def percent(shares):
    """Their median, never as "-0%"."""
    return f"{np.round(np.median(shares), 2) + 0.0:.0%}"


def table(seeds, save=True):
    rows = []
    for name, noise in ("With noise", NOISE), ("Without", 0.0):
        fits = Parallel(-1, batch_size=1)(delayed(measured)(seed, noise) for seed in seeds)
        n = {
            x: f"{sum(fit[x] for fit in fits)} of {len(fits)}" for x in ("harmed", "kept", "holds")
        }
        closed, width = (percent([fit[x] for fit in fits]) for x in ("closed", "width"))
        rows.append([name, n["harmed"], n["kept"], closed, n["holds"], width])
    header = ["Over 5% worse", "Kept the logged controller", "Median share of the gap closed"]
    header += ["Finite interval that holds the truth", "Its median width"]
    report("logged_plants", ["Logs", *header], rows, save)


if __name__ == "__main__":
    table(list(islice((x for x in count(FIRST_SEED) if not Plant(x).on_off), N_PLANTS)))
