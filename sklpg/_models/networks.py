"""An ensemble of small networks for the dynamics (Chua et al., 2018), and one for what is paid."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._experience import Budget
from .._maths import mean_and_std, reciprocal
from .._maths.network import Network, Tape, Trainer
from .._storage import stored
from .._utils import Array
from .angles import changes
from .clocks import Clocks
from .moves import Moves
from .steps import Steps

N_MEMBERS, FEWEST_STEPS = 3, 1000
_BATCH, _LEARNING_RATE, _DECAY = 128, 2e-2, 0.95
_SPARSITY = 0.7  # times the learning rate, by which each input's weights shrink in the `Payoffs`
_UPDATES_PER_STEP, _FEWEST_UPDATES, _MOST_UPDATES = 2.5, 600, 3000  # for each step that is new
_MOST_MEASURED, _HIGHEST = 2000, 0.5


def n_updates_for(n_new_steps: int) -> int:
    return int(np.clip(_UPDATES_PER_STEP * n_new_steps, _FEWEST_UPDATES, _MOST_UPDATES))


def _trained(
    earlier: Network | None,
    n_members: int,
    data: tuple[Array, Array, Array],
    n_updates: int,
    rng: np.random.Generator,
    budget: Budget,
    sparsity: float = 0.0,
) -> Network:
    """It goes on from a copy of the ``earlier`` network. ``data`` is inputs, targets and focus.

    The better episodes are drawn more often, and set the units, so that wild ones cannot swamp
    them. Each member draws its own batches.
    """
    x, y, focus = data
    near = _near_the_focus(x, focus), _near_the_focus(y, focus)
    network = earlier.in_units_of(*near) if earlier else Network.drawn(n_members, *near, rng)
    trainer = Trainer(network)
    (x, y), pool = trainer.standard(x, y), np.append(np.arange(len(x)), np.flatnonzero(focus))
    for i, rows in enumerate(rng.choice(pool, size=(n_updates, n_members, _BATCH))):
        budget.check_time()
        rate = _LEARNING_RATE * (1 - _DECAY * i / n_updates)
        trainer.step(x.take(rows, 0), y.take(rows, 0), rate)
        if sparsity:
            network.shrink_inputs(sparsity * rate)
    return trainer.network


def _near_the_focus(x: Array, focus: Array) -> Array:
    """Two rows with the mean of the focus, and a spread between its own and that of all rows."""
    (mean, near), wide = mean_and_std(x[focus]), mean_and_std(x)[1]
    return mean + np.outer([-1, 1], np.maximum(near, wide / 3))


@stored("networks")
@dataclass(eq=False)
class Networks(Moves):
    """The change of the observation, from it and the action."""

    members: Network
    error: Array  # of each output, over its own mean size

    @classmethod
    def of(
        cls,
        steps: Steps,
        angles: Array,
        earlier: "Networks | None",
        n_updates: int,
        rng: np.random.Generator,
        budget: Budget,
    ) -> "Networks":
        x, y = np.hstack([steps.states, steps.actions]), changes(steps.states, steps.obs, angles)
        if clocks := Clocks.of(steps.states, steps.obs):
            y[:, clocks.columns] = 0  # their jumps would take up the networks' capacity
        start = earlier.members if earlier else None
        members = _trained(start, N_MEMBERS, (x, y, steps.focus), n_updates, rng, budget)
        x, y = (a[:: 1 + len(a) // _MOST_MEASURED] for a in (x, y))
        missed = np.abs(y - members(x)[0].mean(axis=0)).sum(axis=0)
        return cls(members, missed * reciprocal(np.abs(y).sum(axis=0)))

    def change(self, x: Array, hidden: Any, is_noisy: bool) -> Array:
        """The members' mean. `Noise` is apart."""
        return self.members(x)[0].mean(axis=0)

    def deviations(self, x: Array) -> Array:
        each = self.members(x)[0]
        return each - each.mean(axis=0)


@stored("payoffs")
@dataclass(eq=False)
class Payoffs:
    """What a step pays and its chance of ending the episode, from where it led and its action.

    The network predicts ``arcsinh((reward - top) / unit)``, so that the huge costs of a runaway do
    not hide the small ones of a good policy. The chance is only there to give an ending a slope:
    `fit_endings` decides when episodes end. Where a reward is mostly all or nothing, inputs that
    are not needed drop out, or it would remember where the reward was seen and not what earned it.
    """

    network: Network  # its outputs are the reward, any cost, and the chance
    n_observed: int
    top: float
    unit: float
    lowest: float  # of the network's targets

    @classmethod
    def of(
        cls,
        steps: Steps,
        last_paid: Array,
        earlier: "Payoffs | None",
        n_updates: int,
        rng: np.random.Generator,
        budget: Budget,
    ) -> "Payoffs":
        x, ended = np.hstack([steps.obs, steps.actions]), steps.terminated[:, None]
        y = np.hstack([steps.paid - ended * last_paid, ended])
        gaps = y[:, 0] - (top := y[:, 0].max())
        unit = -np.quantile(gaps[steps.focus], 0.25) or np.ptp(gaps) or 1.0
        y[:, 0], start = np.arcsinh(gaps / unit), earlier.network if earlier else None
        is_flat = np.isin(gaps, (0, gaps.min())).mean() > 0.5  # so that few steps show an edge
        data = x, y, steps.focus
        network = _trained(start, 1, data, n_updates, rng, budget, _SPARSITY * is_flat)
        return cls(network, steps.obs.shape[1], float(top), float(unit), float(y[:, 0].min()))

    def __call__(self, x: Array) -> Array:
        """``x`` is the next observation, the observation and the action."""
        d = self.n_observed
        return self.with_tape(x[:, :d], x[:, 2 * d :])[0][:, :-1]

    def with_tape(self, obs: Array, actions: Array) -> tuple[Array, Tape]:
        outputs, tape = self.network(np.concatenate([obs, actions], axis=1))
        # Away from the data, the sinh of a wild guess would have a slope that swamps all others.
        guesses = outputs[0, :, 0].clip(self.lowest, _HIGHEST)
        outputs[0, :, 0] = self.top + self.unit * np.sinh(guesses)
        return outputs[0], tape

    def pull_back(self, by_outputs: Array, outputs: Array, tape: Tape) -> Array:
        """The derivatives by the observation and the action, side by side."""
        by_outputs = by_outputs.copy()
        by_outputs[:, 0] *= np.hypot(self.unit, outputs[:, 0] - self.top)
        return self.network.pull_back(by_outputs[None], tape)[0]
