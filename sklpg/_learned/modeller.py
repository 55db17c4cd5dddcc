"""Fitting a model to the real steps so far, and training and judging policies on it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from .._base.action_noise import rewards_tell_states_apart
from .._base.estimator import extras_of
from .._experience import Environments, Outcome, resolve
from .._logs.episodes import episodes_of
from .._policies import Memory
from .._predictor import policy_of
from .._utils import Array, draw_seeds, seeded_clone
from .dynamics import Regressions
from .practice import from_starts, practice
from .real import Campaign, Jolted, Trial
from .simulator import LearnedSimulator, learned_of

_N_EPISODES = 48  # on the model, for each estimate of a return


@contextmanager
def quietly() -> Iterator[None]:
    """What a fit on the model complains of is no news about the real task."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "An action in these logs|The task has action masks")
        yield


class Modeller:
    """Fits models to a campaign's steps, and trains and judges policies on the latest."""

    def __init__(self, estimator: Any, simulator: Any, campaign: Campaign, horizon: int) -> None:
        self.estimator, self.simulator, self.campaign = estimator, simulator, campaign
        self.rng, self.horizon, self.extras = campaign.rng, horizon, extras_of(estimator)
        self.model: Any = None

    def refit(self) -> LearnedSimulator:
        """Unless the user gave a simulator, it sees the past if that predicts much better."""
        logs, lags = (
            episodes_of(self.campaign.log),
            int(np.clip(len(self.campaign.log.batch) // 300, 2, 8)),
        )
        past = Memory(n_observations=lags, n_actions=lags)
        batch, whole = self.campaign.log.batch, np.array(self.campaign.whole)
        if np.any(whole & ~batch.terminated[batch.ends]):  # no wrapper need tell the limit
            self.horizon = min(self.horizon, int(batch.lengths.max()))
        model = seeded_clone(self.simulator or LearnedSimulator(), self.rng)
        model.max_episode_steps = model.max_episode_steps or self.horizon
        if self.simulator is None and self.estimator.memory is not None:
            model.memory = past
        self.model = model.fit(logs)
        may_grow = (
            self.simulator is None and model.memory is None and learned_of(model).terms.size <= 25
        )
        if may_grow and (alone := error_of(model)) > 0.02:
            with quietly():
                longer = clone(model).set_params(memory=past).fit(logs)
            self.model = longer if error_of(longer) < alone / 1.15 else model
        return self.model

    def is_curious(self) -> bool:
        log = self.campaign.log
        pays = getattr(self.simulator, "reward", None) or getattr(
            self.simulator, "terminated", None
        )
        return not (pays or rewards_tell_states_apart(log.batch, log.actions))

    def train(self, n_steps: float, caution: float, curious: bool = False) -> Any:
        """Always afresh: going on from an earlier policy keeps the faults of the earlier model."""
        estimator = self.new()
        if hasattr(estimator, "batch_size"):  # more lanes cost little more
            estimator.n_envs = 64
        n_steps = int(min(n_steps, self.estimator.total_steps))
        estimator.set_params(total_steps=n_steps)
        with quietly():
            estimator.fit(practice(self.model, self.horizon, caution, curious))
        return self._named(estimator).set_params(n_envs=self.estimator.n_envs)

    def _named(self, estimator: Any) -> Any:
        """A simulator has only spaces, so the names of a log's columns are put back."""
        policy, log = policy_of(estimator), self.campaign.log
        policy.source.names, policy.actions.names = log.observations.names, log.actions.names
        return estimator

    def new(self) -> Any:
        return seeded_clone(self.estimator, self.rng)

    def holding_the_start(self) -> Any:
        with quietly():
            estimator = self.new().set_params(total_steps=50 * self.horizon + 5000)
            # The first checkpoint is the start, and with no limit any return meets this target.
            estimator.set_params(target_return=-1e300, cost_limit=None).fit(self.model)
        return self._named(estimator).set_params(
            target_return=None, cost_limit=self.estimator.cost_limit
        )

    def simulate(self, actor: Any, task: Any = None, record: bool = False) -> Outcome:
        """On the same episodes at every call."""
        with Environments(resolve(task or self.model), extras=self.extras) as envs:
            seeds = draw_seeds(np.random.default_rng(0), _N_EPISODES)
            return envs.episodes(actor, seeds, record=record)

    def actor_of(self, trial: Trial) -> Jolted:
        policy = policy_of(trial.estimator)
        return Jolted(policy.actor(), policy.actions, *trial.noise)

    def trial_of(self, estimator: Any, share: float) -> Trial:
        """Its noise is a share of its own actions' spread, so that it stays near the policy."""
        policy = policy_of(estimator)
        taken = self.simulate(policy.actor(), record=True).batch.actions
        return Trial(estimator, noise=noise_for(policy.actions, taken, share))

    def surprise(self, trial: Trial) -> tuple[Array, Array, float]:
        """The real return and cost, the model's from the same starts, and the model's deviation."""
        whole = [i for i in trial.episodes if self.campaign.whole[i]]
        batch = self.campaign.batch_of(
            replace(trial, episodes=whole[-_N_EPISODES // 4 :] or trial.episodes[:1])
        )
        horizon = self.horizon if whole else len(batch)
        guess = self.simulate(
            self.actor_of(trial), from_starts(self.model, batch.obs[batch.starts], horizon)
        )
        costs = None if batch.costs is None else batch.totals(batch.costs)
        n = len(batch.starts)
        spread = np.mean([guess.returns[i::n].std() for i in range(n)]) / n**0.5
        return (
            _means(batch.totals(batch.rewards), costs),
            _means(guess.returns, guess.costs),
            spread,
        )

    def value(self, trial: Trial) -> Array:
        """The return and cost without noise: the model's, corrected by what really happened.

        A few real episodes alone would mostly measure the luck of their starts.
        """
        real, guessed, spread = self.surprise(trial)
        gap = real - guessed
        gap[0] -= np.clip(gap[0], -2 * spread, 2 * spread)  # which may be the luck of the noise
        plain = self.expected(trial.estimator)
        value = plain + gap
        value[0] = min(value[0], max(plain[0], real[0]))  # the model may have diverged
        return value

    def expected(self, estimator: Any) -> Array:
        outcome = self.simulate(policy_of(estimator).actor())
        return _means(outcome.returns, outcome.costs)

    def merit(self, value: Array) -> tuple[float, float]:
        limit = self.estimator.cost_limit
        return (0.0 if limit is None else min(limit - value[1], 0.0)), value[0]


def noise_for(actions: Any, taken: Array, share: float) -> tuple[Array, float]:
    std = np.zeros(actions.size)
    spread = np.clip(taken, actions.low, actions.high).std(axis=0)
    std[actions.numeric] = share * np.maximum(spread, 0.01 * actions.scale)[actions.numeric]
    return std, share / 5


def _means(returns: Array, costs: Any) -> Array:
    return np.array([returns.mean(), 0.0 if costs is None else costs.mean()])


def error_of(model: LearnedSimulator) -> float:
    """The share of a step's change that is not predicted."""
    learned = learned_of(model)
    if not isinstance(learned.dynamics, Regressions):
        return 0.0
    return float(learned.dynamics.moves.error.mean())
