"""What the first few hundred steps tell about a task."""

from functools import cached_property
from typing import Any

import numpy as np

from .._base.action_noise import rewards_tell_states_apart
from .._learned.modeller import error_of, models_of, quietly
from .._learned.real import Campaign
from .._utils import make_rng

MOST_MODELLED = 40  # numbers in an observation and an action, unless all are categories
_HIDDEN = 1.6  # times less error with the past; it also helps a little with contacts


class Survey:
    """Each finding is worked out when it is first asked for, since some take a model."""

    def __init__(
        self, campaign: Campaign, horizon: int, is_batched: bool, is_vectorised: bool
    ) -> None:
        self.campaign, self.log, self.horizon = campaign, campaign.log, campaign.time_limit(horizon)
        self.is_batched, self.is_vectorised = is_batched, is_vectorised
        self.size, self.n_outputs = self.log.observations.size, self.log.actions.size
        self.is_discrete = bool(self.log.observations.fixed_std.all())

    @property
    def terminates(self) -> bool:
        return bool(self.campaign.log.batch.terminated.any())

    @cached_property
    def is_flat(self) -> bool:
        """Whether, up to an episode's end, all states pay the same."""
        batch = self.log.batch
        usual = batch.take(np.flatnonzero(~batch.terminated), batch.final_obs)
        if len(usual) < len(batch) / 2:
            return False
        return not rewards_tell_states_apart(usual, self.log.actions)

    @property
    def worst(self) -> float:
        """Of the returns of its whole episodes."""
        batch, whole = self.campaign.log.batch, np.array(self.campaign.whole)
        return float(batch.totals(batch.rewards)[whole].min(initial=np.inf))

    @property
    def is_centred(self) -> bool:
        """Whether observations and actions lie about 0, so that a policy may need no intercept."""
        obs, actions = self.log.batch.obs, self.log.actions
        return bool(np.all(np.abs(obs.mean(axis=0)) < obs.std(axis=0)) and not actions.centre.any())

    @property
    def can_be_modelled(self) -> bool:
        is_table = self.is_discrete and not self.log.actions.n_numeric
        return (is_table or self.size + self.n_outputs <= MOST_MODELLED) and not self.is_vectorised

    @cached_property
    def _models(self) -> list[Any]:
        with quietly():
            return models_of(self.log, make_rng(0), self.horizon) if self.can_be_modelled else []

    @property
    def model(self) -> Any:
        return self._models[-1]

    @property
    def error(self) -> float:
        """The share of a step's change that a model does not predict."""
        return error_of(self._models[-1]) if self._models else 1.0

    @property
    def past_helps(self) -> bool:
        is_enough = len(self.log.batch) >= 5 * (self.size + self.n_outputs)  # or it would overfit
        return is_enough and bool(self._models) and error_of(self._models[0]) > _HIDDEN * self.error

    def past_still_helps(self) -> bool:
        """On all the steps that are logged by now. On a few, the past may stand in for a curve."""
        return self.past_helps and Survey(self.campaign, self.horizon, False, False).past_helps

    def describe(self) -> str:
        found = [
            "Rewards do not tell states apart" if self.is_flat else "Rewards vary with the state"
        ]
        found += ["episodes can end early"] * self.terminates
        if self._models and not self.is_discrete:
            found.append(f"a model misses {self.error:.1%} of a step's change")
        found += ["the past helps to predict the next observation"] * self.past_helps
        return f"Surveyed {len(self.log.batch):,} steps. {'; '.join(found)}."
