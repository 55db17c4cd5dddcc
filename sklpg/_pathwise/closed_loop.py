"""A run of a policy and its memory on scenarios, and the backward pass through both."""

import numpy as np

from .._maths import mean_and_std
from .._policies import Policy
from .._utils import Array
from .differences import steps_for
from .scenarios import Scenarios


class ClosedLoop:
    """Making one runs it. Its arrays have time first, and then the episodes.

    A switch has no slope, so here it is a dimmer: its two choices share the step, by the
    difference of their outputs.
    """

    def __init__(self, policy: Policy, scenarios: Scenarios) -> None:
        self.policy, self.scenarios = policy, scenarios
        actor, terms, actions = policy.actor(), policy.terms, policy.actions
        self.mixing, middle = np.eye(actions.size), np.zeros(actions.size)
        low, high = actions.low.copy(), actions.high.copy()
        for pair in actions.groups:
            self.mixing[pair, pair] = [[0.25, -0.25], [-0.25, 0.25]]
            middle[pair], low[pair], high[pair] = 0.5, 0.0, 1.0
        anti_windup, obs = terms and terms.anti_windup(actor), scenarios.begin()
        inputs, outputs, wanted = [terms.first(obs) if terms else obs], [], []
        for t in range(scenarios.horizon):
            outputs.append(output := actor.outputs(inputs[-1]))
            wanted.append(output.dot(self.mixing) + middle if actions.groups else output)
            obs = scenarios.step(t, applied := np.minimum(np.maximum(wanted[-1], low), high))
            inputs.append(
                terms.after(inputs[-1], output, obs, anti_windup, applied) if terms else obs
            )
        self.inputs, self.outputs = np.array(inputs), np.array(outputs)
        self.is_free = (np.array(wanted) >= low) & (np.array(wanted) <= high)
        self.rewards, self.alive = scenarios.rewards()
        self.returns = self.rewards.sum(axis=0)
        self.seen = self.inputs[:-1][self.alive]  # what the policy has acted on, in rows

    def gradient(self) -> Array:
        """Of the mean return, by the policy's weights."""
        policy, scenarios, size = self.policy, self.scenarios, self.inputs.shape[2]
        from_obs, from_state = np.eye(size), np.zeros((size, size + policy.actions.size))
        if policy.terms:
            from_obs, from_state = (x.T.copy() for x in policy.terms.matrices())
        slopes, is_taken_in = self.mixing @ self._slopes(), self._is_taken_in()
        by_wanted, by_inputs = np.empty(self.outputs.shape), np.zeros(self.inputs.shape[1:])
        scenarios.differentiate()
        for t in reversed(range(scenarios.horizon)):
            by_state = by_inputs.dot(from_state)  # the last terms, and then the last action
            by_actions = scenarios.pull_back(t, (by_inputs * is_taken_in[t]).dot(from_obs))
            by_wanted[t] = (by_actions + by_state[:, size:]) * self.is_free[t]
            if slopes.ndim == 2:
                by_inputs = by_state[:, :size] + by_wanted[t].dot(slopes)
            else:
                by_inputs = by_state[:, :size] + np.einsum("nk,nkd->nd", by_wanted[t], slopes[t])
        by_outputs = by_wanted[self.alive].dot(self.mixing) * policy.actions.scale
        return by_outputs.T.dot(policy.phi(self.seen)) / len(self.returns)

    def _is_taken_in(self) -> Array:
        """Whether each term took in the new observation. A sum that anti-windup held did not."""
        terms, new = self.policy.terms, self.inputs[1:]
        flags = np.ones(new.shape, bool)
        if terms:
            has_moved = new[..., terms.sums] != self.inputs[:-1, :, terms.sums]
            steps = terms.signals(new[..., : terms.source.size])[..., terms.summed]
            flags[..., terms.sums] = has_moved | (steps == 0)
        return flags

    def _slopes(self) -> Array:
        """Of the outputs by the inputs. With features, each step of each episode has its own."""
        actor, x = self.policy.actor(), self.inputs[:-1].reshape(-1, self.inputs.shape[2])
        if (gains := actor.gains()) is not None:
            return gains
        steps, here = steps_for(*mean_and_std(x)), self.outputs.reshape(len(x), -1)
        slopes = [(actor.outputs(x + shift) - here) / shift.sum() for shift in np.diag(steps)]
        return np.stack(slopes, axis=-1).reshape(*self.outputs.shape, -1)
