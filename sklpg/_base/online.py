"""Rules that learn after every step, in all lanes at once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._experience import Batch, Stream
from .._maths import mean_and_std, successors
from .._maths.temporal import Trace, lockstep, step_size_for
from .._policies import Distribution, Policy, draw_noise
from .._spaces import masked
from .._training import Diagnostics, Learner, Parameter, State, TaskTags
from .._utils import Array
from ..critics._values import ValueBasis, ValueFunction
from .action_noise import default_std, unused_noise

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
    log_prob: Any = None  # under the policy that acted, where that was another
    masks: Any = None
    next_masks: Any = None

    def errors(self, values: Array | float, next_values: Array, gamma: float) -> Array:
        """The TD errors."""
        return (self.rewards + gamma * next_values * ~self.terminated - values) * (self.t >= 0)

    def targets(self, next_values: Array, gamma: float) -> Array:
        """The reward plus the discounted value of the next state."""
        return self.errors(0.0, next_values, gamma)


class OnlineLearner(Learner):
    """Has the loops, the critic's features and the step sizes of the online rules."""

    looks_ahead = False  # whether the next action is drawn before the update
    continuing = False  # whether a reset is an ordinary transition
    has_critic = True
    batch_size = Parameter()
    value = State()
    phi_square, chi_square = State(), State()  # the mean squared lengths of the features
    signal, count = State(0.0), State(0)

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        """Update the policy and the critic."""

    def choose(self, policy: Policy, phi: Array, masks: Any) -> Array:
        """Outputs to act on."""
        actions, log_std = policy.actions, np.asarray(policy.log_std)
        noise = draw_noise(actions, np.exp(log_std), (len(phi),), self.rng)
        return masked(actions.centre + actions.scale * (phi.dot(policy.weights.T) + noise), masks)

    def adapt(self, policy: Policy, obs: Array) -> tuple[Array, Any]:
        """Let the whitening follow ``obs``, and give their features."""
        if policy.adapts:
            policy.follow(*mean_and_std(policy.raw_features(obs)), rate=0.2)
        phi, chi = policy.phi(obs), None
        self.phi_square = float(np.vdot(phi, phi)) / len(phi)
        if self.has_critic:
            if self.value is None:
                indicators = policy.observations.fixed_std > 0
                n_cosines = 0 if policy.observations.is_one_hot else 32
                self.value = ValueFunction(ValueBasis.around(obs, indicators, n_cosines, self.rng))
            chi = self.value.follow(obs).astype(float)
            self.chi_square = float(np.vdot(chi, chi)) / len(chi)
        return phi, chi

    def critic_rate(self, chi: Array, step_size: float) -> float:
        return step_size_for(chi, step_size, self.chi_square)

    def move_critic(self, step: Transition, errors: Array, step_size: float) -> None:
        """A step of TD(0)."""
        rate = self.critic_rate(step.chi, step_size)
        self.value.weights = self.value.weights + rate * errors @ step.chi

    def move(
        self, policy: Policy, phi: Array, increment: Array, signal: Array, step_size: float
    ) -> None:
        """Add increments summed over lanes, over the running size of the ``signal`` in them."""
        if self.published:
            policy.theta += step_size_for(phi, step_size, self.phi_square) * increment
            return
        self.count += 1
        weight = max(1 / self.count, 0.002)
        square = float(np.vdot(signal, signal)) / len(signal)
        self.signal += weight * (square - self.signal)
        if self.signal > 0:
            rate = step_size_for(phi, self.decayed(step_size), self.phi_square)
            policy.theta += rate / self.signal**0.5 * policy.step_scale() ** 2 * increment

    def pi(self, policy: Policy, phi: Array, masks: Any = None) -> Distribution:
        return Distribution(policy.actions, phi, policy.theta, masks if policy.masked else None)

    def iterate(self) -> Diagnostics:
        """Act and learn for about ``batch_size`` steps."""
        policy, envs, n_steps = self.policy, self.experience, self.batch_size
        envs.check_memory(n_steps, len(policy.mean))
        seen = []
        for stream, length in envs.streams(n_steps, self.rng, max_lanes=16):
            if self.phi_square is None:
                self.adapt(policy, stream.obs)
            rewards = []
            for step in self._steps(policy, stream, length):
                self.learn(policy, step, stream.notes.setdefault("traces", defaultdict(Trace)))
                seen.append(stream.obs)
                rewards.append(step.rewards)
            envs.note(stream.finished(), np.concatenate(rewards))
        self.adapt(policy, np.concatenate(seen))
        return {}

    def _steps(self, policy: Policy, stream: Stream, length: int) -> Iterator[Transition]:
        def features(obs: Array) -> tuple[Array, Any]:
            return policy.phi(obs), self.value.basis(obs).astype(float) if self.value else None

        (phi, chi), outputs = features(stream.obs), stream.notes.get("outputs")
        lanes, price, masks = stream.lanes, self.experience.price, stream.lanes.allowed()
        lanes.run_by(policy.actor())
        for _ in range(length):
            t = stream.t
            outputs = self.choose(policy, phi, masks) if outputs is None else outputs
            next_obs, rewards, terminated, done = stream.step(outputs, self.experience.budget)
            rewards = rewards - price * lanes.costs if price else rewards
            restarted = np.count_nonzero(done) and not self.continuing
            next_phi, next_chi = features(next_obs if restarted else stream.obs)
            taken = policy.actions.taken(outputs)
            step = Transition(phi, chi, taken, rewards, t, terminated, next_chi, next_phi)
            step.masks, masks = masks, lanes.allowed()
            step.next_masks = masks
            phi, chi = features(stream.obs) if restarted else (next_phi, next_chi)
            outputs = self.choose(policy, next_phi, masks) if self.looks_ahead else None
            if outputs is not None:
                step.next_actions = policy.actions.taken(outputs)
                if restarted:
                    outputs[done] = self.choose(
                        policy, phi[done], masks if masks is None else masks[done]
                    )
            stream.notes["outputs"] = outputs
            yield step

    def replay(self, policy: Policy, batch: Batch) -> Iterator[tuple[Transition, Traces]]:
        """The steps of a batch that another policy drew, its segments in lockstep."""
        phi, chi = self.adapt(policy, batch.all_obs)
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
                log_prob=None if batch.log_prob is None else batch.log_prob[rows],
                masks=None if batch.masks is None else batch.masks[rows],
            )
            yield step, traces


class OnlineActor(OnlineLearner):
    """An online rule that explores with its own stochastic policy."""

    tags, survey_steps = TaskTags(stochastic=True), 512
    initial_std, critic_step_size = Parameter(auto=default_std, first_only=True), Parameter()

    def start(self) -> None:
        self.policy.add_noise(self.initial_std)

    def unused(self) -> dict[str, str]:
        return unused_noise(self)


def zero_theta(learner: Learner) -> Array:
    return np.zeros(learner.policy.weights.size + learner.policy.actions.n_numeric)
