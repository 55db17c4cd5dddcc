"""Rules that learn after every step, in all lanes at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._maths.moments import mean_and_std
from .._maths.returns import successors
from .._maths.temporal import Trace, lockstep, step_size_for
from .._policies import Distribution, Policy
from .._policies.actors import draw_noise
from .._sampling import Batch, Sampler, Stream
from .._typing import Array
from ..critics._values import ValueBasis, ValueFunction

Traces = defaultdict[str, Trace]


@dataclass
class Transition:
    """A step in each lane. ``phi`` are the policy's features and ``chi`` the critic's."""

    phi: Array
    chi: Any
    actions: Array
    rewards: Array
    t: Array  # -1 for a vector environment's reset step, which must teach nothing
    terminated: Array
    next_chi: Any
    next_phi: Any = None
    next_actions: Any = None
    rows: Any = None  # in the batch, when one is replayed

    def errors(self, values: Array, next_values: Array, gamma: float) -> Array:
        """The TD errors."""
        return (self.rewards + gamma * next_values * ~self.terminated - values) * (self.t >= 0)


class OnlineRule:
    """Mixin with the loops, the critic's features and the step sizes of the online rules."""

    _looks_ahead: Any = False  # whether the next action is drawn before the update
    _has_critic: ClassVar = True
    _rng: np.random.Generator
    _decayed: Any

    def _start_rule(self) -> None:
        self._value: Any = None
        self._memory: dict[str, Any] = {"signal": 0.0, "count": 0}

    def _learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        """Update the policy and the critic."""

    def _choose(self, policy: Policy, phi: Array) -> Array:
        """Outputs to act on."""
        actions, log_std = policy.actions, np.asarray(policy.log_std)
        noise = draw_noise(actions, np.exp(log_std), (len(phi),), self._rng)
        return actions.centre + actions.scale * (phi.dot(policy.weights.T) + noise)

    def _continuing(self) -> bool:
        """Whether a reset is an ordinary transition."""
        return False

    def _adapt(self, policy: Policy, obs: Array) -> tuple[Array, Any]:
        """Let the whitening follow ``obs``, and give their features."""
        if policy.adapts:
            policy.follow(*mean_and_std(policy.raw_features(obs)), rate=0.2)
        phi, chi = policy.phi(obs), None
        self._memory["phi_square"] = float(np.vdot(phi, phi)) / len(phi)
        if self._has_critic:
            if self._value is None:
                indicators = policy.observations.fixed_std > 0
                n_cosines = 0 if policy.observations.is_one_hot else 32
                self._value = ValueFunction(
                    ValueBasis.around(obs, indicators, n_cosines, self._rng)
                )
            chi = self._value.follow(obs).astype(float)
            self._memory["chi_square"] = float(np.vdot(chi, chi)) / len(chi)
        return phi, chi

    def _critic_rate(self, chi: Array, step_size: float) -> float:
        return step_size_for(chi, step_size, self._memory["chi_square"])

    def _move_critic(self, step: Transition, errors: Array, step_size: float) -> None:
        """A step of TD(0)."""
        rate = self._critic_rate(step.chi, step_size)
        self._value.weights = self._value.weights + rate * errors @ step.chi

    def _move(
        self, policy: Policy, phi: Array, increment: Array, signal: Array, step_size: float
    ) -> None:
        """Add increments summed over lanes, over the running size of the ``signal`` in them."""
        memory = self._memory
        memory["count"] += 1
        weight = max(1 / memory["count"], 0.002)
        square = float(np.vdot(signal, signal)) / len(signal)
        memory["signal"] += weight * (square - memory["signal"])
        if memory["signal"] > 0:
            rate = step_size_for(phi, self._decayed(step_size), memory["phi_square"])
            policy.theta += rate / memory["signal"] ** 0.5 * policy.step_scale() ** 2 * increment

    def _pi(self, policy: Policy, phi: Array) -> Distribution:
        return Distribution(policy.actions, phi, policy.theta)

    def _run_online(self, policy: Policy, sampler: Sampler, n_steps: int) -> None:
        """Act and learn for about ``n_steps``."""
        sampler.check_memory(n_steps, len(policy.mean))
        seen = []
        for stream, length in sampler.streams(n_steps, self._rng, max_lanes=16):
            if "phi_square" not in self._memory:
                self._adapt(policy, stream.obs)
            rewards = []
            for step in self._steps(policy, sampler, stream, length):
                self._learn(policy, step, stream.notes.setdefault("traces", defaultdict(Trace)))
                seen.append(stream.obs)
                rewards.append(step.rewards)
            sampler.note(stream.finished(), np.concatenate(rewards))
        self._adapt(policy, np.concatenate(seen))

    def _steps(
        self, policy: Policy, sampler: Sampler, stream: Stream, length: int
    ) -> Iterator[Transition]:
        def features(obs: Array) -> tuple[Array, Any]:
            return policy.phi(obs), self._value.basis(obs).astype(float) if self._value else None

        (phi, chi), outputs = features(stream.obs), stream.notes.get("outputs")
        for _ in range(length):
            t = stream.t
            outputs = self._choose(policy, phi) if outputs is None else outputs
            next_obs, rewards, terminated, done = stream.step(outputs, sampler.budget)
            restarted = np.count_nonzero(done) and not self._continuing()
            next_phi, next_chi = features(next_obs if restarted else stream.obs)
            taken = policy.actions.taken(outputs)
            step = Transition(phi, chi, taken, rewards, t, terminated, next_chi, next_phi)
            phi, chi = features(stream.obs) if restarted else (next_phi, next_chi)
            outputs = self._choose(policy, next_phi) if self._looks_ahead else None
            if outputs is not None:
                step.next_actions = policy.actions.taken(outputs)
                if restarted:
                    outputs[done] = self._choose(policy, phi[done])
            stream.notes["outputs"] = outputs
            yield step

    def _replay(self, policy: Policy, batch: Batch) -> Iterator[tuple[Transition, Traces]]:
        """The steps of a batch that another policy drew, its segments in lockstep."""
        phi, chi = self._adapt(policy, batch.all_obs)
        next_chi = successors(chi, batch.terminated, batch.ends)
        traces: Traces = defaultdict(Trace)
        for rows, place in lockstep(batch.starts, len(batch)):
            step = Transition(
                phi[rows],
                chi[rows],
                batch.actions[rows],
                batch.rewards[rows],
                place,
                batch.terminated[rows],
                next_chi[rows],
                rows=rows,
            )
            yield step, traces
