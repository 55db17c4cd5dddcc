"""Dyna's loop: act, refit the model, train on it, and hold its promises against the real task."""

import math
from time import perf_counter
from typing import Any

import numpy as np

from .._base.start import as_start
from .._declared import differ
from .._experience import Log
from .._logs.episodes import as_log, episodes_of
from .._policies import Actor, Policy, TunedFunction
from .._training.first_policy import linear_controller
from .._utils import warn
from .modeller import Modeller, error_of, noise_for, quietly
from .real import Jolted, Trial

_GROWTH = 0.3  # of the data in a round
_PATIENCE = 3  # rounds in which the model may mislead


class Rounds:
    """One call of ``Dyna.fit``. It leaves ``estimator_`` and ``simulator_`` after each round."""

    def __init__(self, dyna: Any, modeller: Modeller, real: Any, began: float, keep: Any) -> None:
        self.dyna, self.modeller, self.real, self.began, self.keep = (
            dyna,
            modeller,
            real,
            began,
            keep,
        )
        self.campaign, self.budget, self.estimator = (
            modeller.campaign,
            real.budget,
            modeller.estimator,
        )
        self.best: Any = None  # a Trial
        self.value = np.full(2, math.nan)  # its return and cost
        self.stopped, self.gave_up = False, False

    def on_logs(self, log: Any, callback: Any) -> None:
        campaign, modeller = self.campaign, self.modeller
        campaign.add(log, [True] * len(log.batch.starts))
        model = modeller.refit()
        if self.estimator.initial_policy is None and self.estimator.policy is None:
            self.estimator.set_params(initial_policy=episodes_of(log))
        self._limit_time(1.0)
        self._leave(estimator := modeller.train(math.inf, caution=1.0), model)
        self.value = modeller.expected(estimator)
        if callback:
            callback(self.dyna)

    def _limit_time(self, share: float) -> None:
        if math.isfinite(self.budget.deadline):
            self.estimator.set_params(
                max_time=share * max(self.budget.deadline - perf_counter(), 0.1)
            )

    def on_environment(self, env: Any, callback: Any) -> None:
        campaign, modeller = self.campaign, self.modeller
        first = self._first_steps() if campaign.log is None else None
        if campaign.log is None:
            raise ValueError(
                "Dyna's budget is too small for a single step. Raise total_steps or max_time."
            )
        with quietly():
            modeller.refit()
        if first:
            for trial in first:
                trial.estimator = first[0].estimator or modeller.holding_the_start()
        self._choose()
        while not self.stopped and self.budget.left >= 1 and not self.budget.is_late:
            if self._model_fails():
                return self._go_on_without_the_model(env)
            self._round()
            answer = callback and callback(self.dyna)
            self.stopped |= answer is True or answer is np.True_
        if self.best is None:  # there was no room to try any policy
            self._leave(self._train(False), modeller.model)
        return None

    def _first_steps(self) -> list[Trial]:
        """Random actions, or else the start: first as it is, and then with noise."""
        campaign, real, start = self.campaign, self.real, self._start()
        n_steps, longest = min(self.budget.limit / 10, 300), max(self.budget.limit / 10, 1)
        if log := as_log(self.estimator.initial_policy):
            campaign.add(log.like(real.source, real.actions), [True] * len(log.batch.starts))
        elif start is None:
            campaign.run(real, Trial(None), None, n_steps, longest)
        else:
            campaign.run(real, plain := Trial(None), start, 1, 2 * longest)
            if plain.episodes:
                noisy = Trial(None, noise=noise_for(real.actions, campaign.log.batch.actions, 0.5))
                campaign.run(
                    real, noisy, Jolted(start, real.actions, *noisy.noise), n_steps, longest
                )
            return list(campaign.trials)
        return []

    def _start(self) -> Any:
        real, estimator = self.real, self.estimator
        if estimator.policy is not None:
            return TunedFunction.of(estimator.policy, real.observations, real.actions).actor()
        if estimator.initial_policy is None or as_log(estimator.initial_policy):
            return None
        start = as_start(estimator.initial_policy, real, None)
        if isinstance(start, Actor | Policy):
            return start if isinstance(start, Actor) else start.actor()
        return linear_controller(real, start)

    def _train(self, curious: bool) -> Any:
        """A model from more data is worth more training."""
        self._limit_time(0.5)
        return self.modeller.train(max(60 * len(self.campaign.log.batch), 40_000), 0.0, curious)

    def _round(self) -> None:
        campaign, modeller, budget = self.campaign, self.modeller, self.budget
        curious = modeller.is_curious()
        estimator = self._train(curious)
        share = 0.4 * (1 - 0.7 * budget.spent / budget.limit)
        trial, n_steps = modeller.trial_of(estimator, share), _GROWTH * len(campaign.log.batch)
        # A last round too short to judge its policy would be wasted.
        n_steps = n_steps if budget.left > 2 * n_steps else budget.left
        longest = (
            max(budget.limit / (10 if curious else 4), n_steps)
            if budget.left > self.real.horizon
            else math.inf
        )
        campaign.run(self.real, trial, modeller.actor_of(trial), n_steps, longest)
        if not trial.episodes:
            self.stopped = not budget.is_late and budget.left >= 1  # less than a step of each lane
            return
        real, promised, spread = modeller.surprise(trial)
        lowest = min([real[0], *campaign.history.get("mean_return", [])])
        margin = max(3 * spread, (promised[0] - lowest) / 4, abs(promised[0]) / 10)
        news = episodes_of(
            Log(campaign.batch_of(trial), campaign.log.observations, campaign.log.actions)
        )
        is_blind = error_of(modeller.model) > 0.9 or modeller.model.score(news) < 0
        trial.misled = bool(promised[0] - real[0] > margin or is_blind)
        with quietly():
            modeller.refit()
        self._choose()
        self._record(real[0], promised[0])
        target = self.dyna.target_return
        if target is not None and self.best is trial and not trial.misled:
            feasible = not modeller.merit(self.value)[0]
            self.stopped = feasible and min(self.value[0], real[0]) >= target

    def _choose(self) -> None:
        """Among the best so far and the latest two, by the latest model and their real episodes."""
        tried = [x for x in self.campaign.trials if x.estimator and self._is_alike(x.estimator)]
        rivals = dict.fromkeys([self.best, *tried[-2:]] if self.best else tried)
        values = {trial: self.modeller.value(trial) for trial in rivals}
        if values:
            self.best = max(reversed(values), key=lambda trial: self.modeller.merit(values[trial]))
            self.value = values[self.best]
            self._leave(self.best.estimator, self.modeller.model)

    def _is_alike(self, estimator: Any) -> bool:
        """A warm start may have changed how policies are run. The steps still count."""
        names = "memory", "mask_actions"
        return not any(differ(getattr(estimator, x), getattr(self.estimator, x)) for x in names)

    def _leave(self, estimator: Any, model: Any) -> None:
        self.dyna.estimator_, self.dyna.simulator_ = estimator, model
        self.keep()

    def _record(self, real: float, promised: float) -> None:
        history, seconds = self.campaign.history, perf_counter() - self.began
        row = {
            "steps": self.campaign.n_steps,
            "seconds": seconds,
            "mean_return": real,
            "expected_return": promised,
        }
        for name, x in row.items():
            history.setdefault(name, []).append(x)
        if self.dyna.verbose:
            print(
                f"Dyna: {row['steps']:,} real steps; return {real:.4g}, "
                f"where the model expected {promised:.4g}"
            )

    def _model_fails(self) -> bool:
        """Whether it has misled for several rounds, while the estimator alone has steps enough."""
        budget, latest = self.budget, self.campaign.trials[-_PATIENCE:]
        if budget.left < max(4000, budget.spent) or budget.spent < budget.limit / 20:
            return False
        return sum(x.misled for x in latest) >= _PATIENCE - (budget.left > 20_000)

    def _go_on_without_the_model(self, env: Any) -> None:
        dyna, left, self.gave_up = self.dyna, int(self.budget.left), True
        warn(
            f"Dyna's model did not help: after {self.campaign.n_steps:,} real steps it still "
            f"misjudged the task. The other {left:,} go to {type(self.estimator).__name__} itself."
        )
        seconds = max(self.budget.deadline - perf_counter(), 0.01) if dyna.max_time else None
        estimator = self.modeller.new().set_params(
            total_steps=left,
            target_return=dyna.target_return,
            max_time=seconds,
            use_simulator=False,
        )
        try:
            estimator.fit(env)
        finally:
            self.campaign.n_steps += getattr(estimator, "n_steps_", 0)
        self._record(estimator.best_return_, math.nan)
        if self.modeller.merit(self.value) < (0.0, estimator.best_return_):
            self._leave(estimator, self.modeller.model)

    def complaint(self) -> str | None:
        """The one warning that a finished fit deserves, if any."""
        target, limit = self.dyna.target_return, self.estimator.cost_limit
        if self.gave_up or self.stopped:
            return None
        advice = "Raise total_steps, or fit again with warm_start=True."
        if self.real.log:
            advice = "Log more episodes, with more noise in the actions."
        elif self.best is None:
            return f"Dyna ran out of its budget before it could try a policy on the task. {advice}"
        if self.modeller.is_curious():
            return (
                "Dyna never saw a reward that tells states apart, so there was nothing to learn "
                f"from. {advice} A LearnedSimulator also takes your own reward function."
            )
        if limit is not None and self.value[1] > limit:
            return (
                f"Dyna found no policy within cost_limit={limit}: its best costs about "
                f"{self.value[1]:.3g}. {advice}"
            )
        if target is not None and self.value[0] < target:
            return (
                f"Dyna did not reach target_return={target}: its best was about "
                f"{self.value[0]:.4g}. {advice}"
            )
        if self.best and self.campaign.trials[-1].misled and (target is None or self.best.misled):
            history = self.campaign.history
            return (
                f"Dyna's model is still poor. For its last policy it expected a return of "
                f"{history['expected_return'][-1]:.4g}, and the task gave "
                f"{history['mean_return'][-1]:.4g}. It kept the policy that did best. {advice}"
            )
        return None
