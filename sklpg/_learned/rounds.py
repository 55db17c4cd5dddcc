"""Dyna's loop: act, refit the model, train on it, and hold its promises against the real task."""

import math
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from .._declared import differ
from .._experience import Log
from .._logs.episodes import episodes_of
from .._utils import asks_to_stop, seeded_clone, warn
from .contest import Contest, Rival
from .modeller import LEAST_EFFORT, Modeller, error_of, quietly
from .opening import start_of, take_first_steps
from .real import Trial, noise_for
from .rehearsal import Verdict

_GROWTH = 0.3  # of the data in a round
_PATIENCE = 3  # rounds in which the model may mislead
_MOST_RIVALS = 9  # of the earlier policies, that are judged again
_FEW_STEPS = 600  # which get the least effort
FEWEST_EPISODES = 3  # whole ones, to vouch for a return
ENOUGH_ALONE = 10_000  # real steps that are worth giving to an estimator itself
ACCURATE = 0.05  # the error of a model that is as good as many real steps


class _Tried(NamedTuple):
    estimator: Any
    verdict: Verdict
    trial: Trial


class Rounds:
    """One call of ``Dyna.fit``. It leaves ``estimator_`` and ``simulator_`` after each round."""

    def __init__(self, dyna: Any, modeller: Modeller, real: Any, began: float, keep: Any) -> None:
        self.dyna, self.modeller, self.real = dyna, modeller, real
        self.began, self.keep, self.contest = began, keep, Contest(modeller, dyna.target_return)
        self.campaign, self.budget = modeller.campaign, real.budget
        self.best: Any = None  # of the policies that have run on the real task
        self.value = np.full(2, math.nan)  # the return and cost of the one that is kept
        self.n_vouching = 0  # whole episodes since the target has seemed met
        self.stopped, self.gave_up = False, False

    def on_logs(self, log: Any, callback: Any) -> None:
        self.campaign.add(log, [True] * len(log.batch.starts))
        self.modeller.refit()
        for estimator in self.modeller.estimators:
            if estimator.initial_policy is None and estimator.policy is None:
                estimator.set_params(initial_policy=episodes_of(log))
        self._leave(self.contest.winner(None, 8 * LEAST_EFFORT, caution=1.0))
        if callback:
            callback(self.dyna)

    def on_environment(self, env: Any, callback: Any) -> None:
        campaign, modeller = self.campaign, self.modeller
        has_start = bool(start_of(modeller.estimators[0], self.real))
        if campaign.log is None:
            take_first_steps(campaign, self.real, modeller.estimators[0])
        if campaign.log is None:
            raise ValueError(
                "Dyna's budget is too small for a single step. Raise total_steps or max_time."
            )
        with quietly():
            modeller.refit()
        if has_start and campaign.trials and not any(x.estimator for x in campaign.trials):
            start = modeller.holding_the_start()
            for trial in campaign.trials:
                trial.estimator = start
        self._choose(self._rivals())
        while not self.stopped and self.budget.left >= 1 and not self.budget.is_late:
            if self._model_fails():
                return self._go_on_without_the_model(env)
            self._round()
            self.stopped |= asks_to_stop(callback and callback(self.dyna))
        if self.best is None:  # there was no room to try any policy
            self._leave(self._next_policy())
        return None

    def _next_policy(self, is_last: bool = True) -> Rival:
        """More data are worth more training, and so is the last policy, which is likely to stay."""
        growth = max(len(self.campaign.log.batch) / _FEW_STEPS, 1) ** 0.5
        return self.contest.winner(self.best, LEAST_EFFORT * growth * (1 + is_last))

    def _round(self) -> None:
        campaign, modeller, budget = self.campaign, self.modeller, self.budget
        n_steps = _GROWTH * len(campaign.log.batch)
        # A last round too short to judge its policy would be wasted.
        is_last = budget.left <= n_steps + 1.5 * max(
            n_steps, min(modeller.horizon, budget.limit / 4)
        )
        n_steps = budget.left if is_last else n_steps
        curious, (estimator, verdict, *_) = modeller.is_curious(), self._next_policy(is_last)
        share = 0.4 * (1 - 0.7 * budget.spent / budget.limit)
        trial = Trial(estimator, noise=noise_for(self.real.actions, verdict.actions, share))
        longest = max(budget.limit / (10 if curious else 4), n_steps)
        longest = longest if budget.left > self.real.horizon else math.inf
        campaign.run(self.real, trial, trial.actor(noisy=True), n_steps, longest)
        if not trial.episodes:
            self.stopped = not budget.is_late and budget.left >= 1  # less than a step of each lane
            return
        n_whole = sum(campaign.whole[i] for i in trial.episodes)
        real, promised = self._hold_to_promise(trial)
        with quietly():
            modeller.refit()
        if self.best and self.best.estimator is estimator:
            trial.episodes[:0], self.best = self.best.trial.episodes, None
        # A policy may have lost on the word of an earlier model, so the last one judges all.
        rivals = self._rivals()[:-1] if is_last else [self.best.trial] if self.best else []
        self._choose([*rivals, trial])
        self._record(real, promised)
        # The next episodes may show the model a kind of start that it has not met.
        holds = self.contest.meets_target(self.best) and not trial.misled
        self.n_vouching = (self.n_vouching + n_whole) * holds
        self.stopped = self.n_vouching >= FEWEST_EPISODES and self.best.trial is trial

    def _hold_to_promise(self, trial: Trial) -> tuple[float, float]:
        """The real return, and that of the model which has not seen those episodes yet."""
        campaign, model, (verdict,) = (
            self.campaign,
            self.modeller.model,
            self.modeller.rehearse([trial]),
        )
        real, promised = verdict.real[0], verdict.replayed[0]
        lowest = min([real, *campaign.history.get("mean_return", [])])
        margin = max(3 * verdict.luck, (promised - lowest) / 4, abs(promised) / 10)
        news: Any = campaign.latest(trial, len(trial.episodes))
        logs = episodes_of(Log(news, campaign.log.observations, campaign.log.actions))
        is_blind = error_of(model) > 0.9 or model.score(logs) < 0
        trial.misled = bool(promised - real > margin or is_blind)
        return real, promised

    def _choose(self, trials: list[Trial]) -> None:
        """By the latest model, and by their real episodes."""
        if trials:
            judged = zip(self.modeller.rehearse(trials), trials)
            self.best = self.contest.best_of([_Tried(x.estimator, v, x) for v, x in judged])
            self._leave(self.best)

    def _rivals(self) -> list[Trial]:
        """The best so far, and the latest of the others, in the order in which they were tried."""
        alike = [x for x in self.campaign.trials if self._is_alike(x.estimator)]
        best = self.best and self.best.trial
        return [x for x in alike if x is best or x in alike[-_MOST_RIVALS:]]

    def _is_alike(self, tried: Any) -> bool:
        """A warm start may have changed how policies are run. The steps still count."""
        names = "memory", "mask_actions"
        return tried is not None and any(
            not any(differ(getattr(given, x), getattr(tried, x)) for x in names)
            for given in self.modeller.estimators
        )

    def _leave(self, rival: Any) -> None:
        dyna, self.value = self.dyna, rival.verdict.value
        dyna.estimator_, dyna.best_return_ = rival.estimator, float(self.value[0])
        dyna.simulator_ = self.modeller.model
        self.keep()

    def _record(self, real: float, promised: float) -> None:
        history, seconds = self.campaign.history, perf_counter() - self.began
        row = {
            "steps": self.campaign.n_steps,
            "seconds": seconds,
            "mean_return": real,
            "expected_return": promised,
            "best_return": self.dyna.best_return_,
        }
        for name, x in row.items():
            history.setdefault(name, []).append(x)
        if self.dyna.verbose:
            print(
                f"Dyna: {row['steps']:,} real steps; return {real:.4g}, "
                f"where the model expected {promised:.4g}"
            )

    def _model_fails(self) -> bool:
        """Whether the estimator alone has steps enough, and would do better with them.

        It would if the model keeps misleading. With very many, it also beats a rough model.
        """
        budget, latest = self.budget, self.campaign.trials[-_PATIENCE:]
        if budget.left < max(ENOUGH_ALONE, budget.spent) or budget.spent < budget.limit / 20:
            return False
        n_misled = sum(x.misled for x in latest)
        if budget.left > 2 * ENOUGH_ALONE:
            return n_misled >= _PATIENCE - 1 or error_of(self.modeller.model) > ACCURATE
        return n_misled >= _PATIENCE

    def _go_on_without_the_model(self, env: Any) -> None:
        dyna, left, self.gave_up = self.dyna, int(self.budget.left), True
        first = self.modeller.estimators[0]
        warn(
            f"Dyna's model did not help: after {self.campaign.n_steps:,} real steps it was "
            f"still rough. The other {left:,} go to {type(first).__name__} itself."
        )
        seconds = max(self.budget.deadline - perf_counter(), 0.01) if dyna.max_time else None
        estimator = seeded_clone(first, self.campaign.rng).set_params(
            total_steps=left,
            target_return=dyna.target_return,
            max_time=seconds,
            use_simulator=False,
        )
        try:
            estimator.fit(env)
        finally:
            self.campaign.n_steps += getattr(estimator, "n_steps_", 0)
        is_over = first.cost_limit is not None and self.value[1] > first.cost_limit
        if is_over or estimator.best_return_ > self.value[0]:
            dyna.estimator_, dyna.best_return_ = estimator, estimator.best_return_
        self._record(estimator.best_return_, math.nan)
