"""The stocks of or-gym-inventory, against tuned rules for ordering.

The package's supply networks have 68 observations, which is more than the corpus allows.
"""

from functools import partial

import numpy as np
from scipy.optimize import differential_evolution
from scipy.special import ndtri

from .entry import Entry, bounded_threshold, load

PACKAGE = "or-gym-inventory"
KNOWN_FAMILIES = {"supply chain"}
# The reward is a profit, which the demand bounds.
threshold = bounded_threshold


def make_env(name):
    return getattr(load("or_gym_inventory"), name)()


class BaseStock:
    """Each stage tops its stock and its open orders up to a level, in orders of a limited size."""

    def __init__(self, env, settings):
        self.delays = env.lead_time
        self.levels, self.largest = np.array(settings["levels"]), np.array(settings["largest"])

    def reset(self):
        self.orders = []

    def __call__(self, obs):
        on_the_way = [sum(x[i] for x in self.orders[-n:]) for i, n in enumerate(self.delays)]
        missing = self.levels - obs[: len(self.levels)] - on_the_way
        self.orders.append(np.clip(missing, 0, self.largest).astype(int))
        return self.orders[-1]


def tune_base_stock(entry):
    env = entry.make_env()

    def settings(numbers):
        levels, largest = np.round(numbers).reshape(2, -1).tolist()
        return {"levels": levels, "largest": largest}

    def cost(numbers):
        return -entry.returns(env, BaseStock(env, settings(numbers)), range(12)).mean()

    highest = [*(1.5 * env.dist_param["mu"] * (env.lead_time + 1)), *env.action_space.high]
    bounds = [(0, x) for x in highest]
    found = differential_evolution(cost, bounds, maxiter=25, popsize=5, seed=0, polish=False)
    return settings(found.x)


class CriticalFractile:
    """Order the quantile of the demand at which one more unit neither gains nor loses.

    Unsold goods perish, so what is already on its way does not matter.
    """

    def __init__(self, env, settings):
        self.share = settings["share"]

    def reset(self):
        pass

    def __call__(self, obs):
        price, cost, holding, penalty, demand = obs[:5].astype(float)
        # Only a share of the orders arrive before the episode ends, but all are paid for.
        fractile = (price + penalty - cost / self.share) / (price + penalty + holding)
        order = demand + np.sqrt(demand) * ndtri(fractile) if fractile > 0 else 0.0
        return np.array([max(order, 0.0)], np.float32)


def tune_fractile(entry):
    return entry.best_of([{"share": x} for x in (0.75, 0.8, 0.875, 0.95, 1.0)], n_episodes=200)


def _chain(name, kind):
    return Entry(name, "supply chain", partial(make_env, kind), 300, tune_base_stock, BaseStock)


_newsvendor = partial(make_env, "NewsvendorEnv")
ENTRIES = [
    _chain("backlog", "InvManagementBacklogEnv"),
    _chain("lost-sales", "InvManagementLostSalesEnv"),
    Entry("newsvendor", "newsvendor", _newsvendor, 300, tune_fractile, CriticalFractile),
]
