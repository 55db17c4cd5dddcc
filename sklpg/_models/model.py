"""What a fit may ask of a learned simulator, whichever kind of model that holds."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import ndtri

from .._experience import Batch, Budget, Environments, Extras, Log, resolve
from .._policies import (
    Act,
    Actor,
    ChainedActor,
    LinearPolicy,
    Memory,
    Policy,
    Terms,
    TunedLaw,
    TunedPID,
)
from .._utils import Array
from ..simulators._simulator import scenarios_of
from .compiled import Player, can_compile, play
from .learned import Learned
from .practice import Variant
from .simulator import LearnedSimulator, learned_of, with_learned
from .structure import Structure, Tracked

N_EPISODES = 32  # on a model, for each estimate
_AT_ONCE = 32  # variants of a law that run side by side
_NUDGE = 1e-5  # of a signal's size, for a finite difference


@dataclass(frozen=True)
class Model:
    """A fitted simulator, what its runs read beside the rewards, and the time that they have."""

    simulator: LearnedSimulator
    extras: Extras
    budget: Budget

    @property
    def learned(self) -> Learned:
        return learned_of(self.simulator)

    @property
    def error(self) -> float:
        """Return the share of a step's change that it does not predict."""
        return self.learned.dynamics.error

    @property
    def structure(self) -> Structure | None:
        return self.learned.dynamics.moves.structure

    @property
    def tracked(self) -> list[Tracked]:
        """Return the errors that the reward was found to depend on."""
        return self.structure.errors if self.structure else []

    @property
    def is_a_replay(self) -> bool:
        """Tell whether its episodes are the logged ones, each with its own disturbances."""
        return bool(self.structure and self.learned.dynamics.moves.is_a_replay)

    @property
    def has_gradients(self) -> bool:
        return scenarios_of(self.simulator) is not None

    @property
    def needs_windows(self) -> bool:
        """Tell whether its gradients hold for a few steps only, as those of networks do."""
        return self.has_gradients and not self.compiles

    @property
    def compiles(self) -> bool:
        """Tell whether the compiled loop can run all of it."""
        is_learned = not (self.simulator.reward or self.simulator.terminated)
        return is_learned and can_compile(self.learned)

    @cached_property
    def starts(self) -> Array:
        """Return first states that are spread evenly over those of the simulator."""
        return self.simulator.initial(ndtri((np.arange(N_EPISODES)[:, None] + 0.5) / N_EPISODES))

    def starting_at(self, obs: Array) -> Array:
        """Return the `starts` with these first observations, in turn."""
        states, terms = self.starts.copy(), self.learned.terms
        states[:, : terms.size] = terms.first(obs[np.arange(N_EPISODES) % len(obs)])
        return states

    def left_to_settle(self) -> "Model":
        """Return a copy for long runs, in which only an unstable loop keeps moving."""
        learned = replace(self.learned, dynamics=self.learned.dynamics.left_to_settle())
        return replace(self, simulator=with_learned(copy(self.simulator), learned))

    def with_loads(self, sizes: Array) -> "Model":
        """Return a copy in whose scenarios a load of these sizes comes and goes at the actions."""
        dynamics = replace(
            self.learned.dynamics, moves=self.learned.dynamics.moves.with_loads(sizes)
        )
        learned = replace(self.learned, dynamics=dynamics)
        return replace(self, simulator=with_learned(copy(self.simulator), learned))

    def episodes(
        self, policies: list[Policy], horizon: int, starts: list[Array] | None = None
    ) -> list[Batch]:
        """Run each policy from its own starts, or else from the usual ones, with the same noise."""
        learned, starts = self.learned, starts or [self.starts] * len(policies)
        plain: list[Any] = [x if isinstance(x, TunedPID) else LinearPolicy.of(x) for x in policies]
        if self.compiles and all(plain) and learned.masks is None:
            self.budget.check_time()
            return [play(learned, x, own, horizon) for x, own in zip(plain, starts)]
        return self._stepped(_SideBySide(list(map(actor_of, policies))), starts, horizon)

    def variants(self, law: TunedLaw, numbers: Iterator[Array], horizon: int) -> Iterator[Batch]:
        """Give the `episodes` of a law with each of some numbers, as they are asked for."""
        if self.compiles and isinstance(law, TunedPID):
            player = Player(self.learned, law.loops, self.starts, horizon)
            yield from (player.episodes(law.gains_for(x)) for x in numbers)
        while part := list(islice(numbers, _AT_ONCE)):
            weights = law.weights_for(np.repeat(part, N_EPISODES, axis=0))
            actor = ChainedActor(law.population(weights), None, law.terms)
            yield from self._stepped(actor, [self.starts] * len(part), horizon)

    def _stepped(self, actor: Actor, starts: list[Array], horizon: int) -> list[Batch]:
        """Run an actor from several sets of starts, step by step in Python."""
        task = Variant(self.simulator, lambda _: np.vstack(starts), self.simulator.step, horizon)
        lanes = np.arange(N_EPISODES)
        seeds = np.tile(lanes, len(starts))
        with Environments(resolve(task), extras=self.extras, n_envs=len(seeds)) as envs:
            envs.budget.deadline = self.budget.deadline
            played = envs.episodes(actor, seeds, record=True).batch
        return [played.select(lanes + i * N_EPISODES) for i in range(len(starts))]

    def outcomes(self, policies: list[Policy], horizon: int) -> Array:
        """Return the return and the cost, for each policy and each of the usual episodes."""
        return np.array([totals(run) for run in self.episodes(policies, horizon)])

    def poles(self, policy: Policy, run: Batch) -> Array:
        """Return a row of the closed loop's eigenvalues for the last step of each episode.

        The loop includes the policy's memory, and its actions are not clipped. It leaves out the
        signals that the model does not simulate, such as set points.
        """
        own, dynamics = self.learned.terms, self.learned.dynamics
        log = Log(run, policy.source, policy.actions)
        memories, act, remember = _without_limits(policy, log)
        points = np.hstack([log.remembered(own).batch.obs, memories])
        sizes = _NUDGE * (np.abs(points).mean(axis=0) + points.std(axis=0) + _NUDGE)
        is_kept = np.ones(len(sizes), bool)
        if self.structure:
            n_seen = own.size - own.memory.n_actions * own.actions.size
            is_kept[:n_seen] = self.structure.simulated[own.column[:n_seen]]
        shifts = np.diag(sizes)[is_kept]

        def step(points: Array, hidden: Array) -> Array:
            terms, memory = np.hsplit(points, [own.size])
            applied, uniform = act(memory), np.full((len(points), 3), 0.5)
            obs = dynamics(terms, applied, uniform, np.tile(hidden, (len(points), 1))).obs
            memory = remember(memory, applied, obs)
            return np.hstack([own.after(terms, applied, obs, applied=applied), memory])[:, is_kept]

        hidden = dynamics.moves.hidden_after(self.starts[:, own.size :], run.lengths.max())
        nudged = (
            step(x + np.vstack([0 * sizes, shifts]), y) for x, y in zip(points[run.ends], hidden)
        )
        return np.linalg.eigvals([(x[1:] - x[0]) / sizes[is_kept] for x in nudged])


def _without_limits(policy: Policy, log: Log) -> tuple[Array, Any, Any]:
    """Return what a policy holds at each logged step, how it acts on that, and how that changes."""
    if isinstance(policy, TunedPID):  # it holds its state, the observation, and the action's offset
        A, B, C, D = policy.loops.linearised(policy.gains, d := policy.source.size)
        n, moves, slopes = len(A), np.hstack([A, B]).T, np.hstack([C, D]).T
        obs, actions = log.batch.obs, log.batch.actions
        held = np.hstack([np.zeros((len(obs), n)), obs])
        offsets = actions - held @ slopes

        def act(x: Array) -> Array:
            return x[:, : n + d] @ slopes + x[:, n + d :]

        def remember(x: Array, applied: Array, obs: Array) -> Array:
            return np.hstack([x[:, : n + d] @ moves, obs, 0 * applied])

        return np.hstack([held, offsets]), act, remember
    terms, actor = policy.terms or Terms(Memory(), policy.source, policy.actions), policy.actor()
    from_obs, from_state = terms.matrices()

    def after(x: Array, applied: Array, obs: Array) -> Array:
        return obs @ from_obs + np.hstack([x, applied]) @ from_state

    return log.remembered(terms, actor).batch.obs, actor.outputs, after


def actor_of(policy: Policy) -> Actor:
    """Return an actor with its own memory, so that all policies can share one task."""
    return ChainedActor(policy.actor(), None, policy.terms)


def totals(batch: Batch, counted: Any = True) -> Array:
    """Return the return and the cost of each episode."""
    costs = 0 * batch.rewards if batch.costs is None else np.nan_to_num(batch.costs)
    return np.column_stack([batch.totals(x * counted) for x in (batch.rewards, costs)])


@dataclass
class _SideBySide(Actor):
    """Each of the actors runs ``N_EPISODES``."""

    actors: list[Actor]

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        acts = [actor.start(N_EPISODES, rng) for actor in self.actors]
        firsts, running, parts = N_EPISODES * np.arange(len(acts) + 1), None, list[Any]()

        def act(obs: Array, episodes: Array) -> Array:
            nonlocal running, parts
            if episodes is not running:
                running, cuts = episodes, episodes.searchsorted(firsts).tolist()
                spans = zip(acts, map(slice, cuts, cuts[1:]), firsts)
                parts = [(f, x, episodes[x] - first) for f, x, first in spans if x.start < x.stop]
            return np.concatenate([f(obs[rows], own) for f, rows, own in parts])

        return act
