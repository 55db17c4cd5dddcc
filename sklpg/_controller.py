"""A fitted policy, run step by step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._policies import TunedPID, as_function, is_pid
from ._policies.pid import cascades_of
from ._policies.transfer import state_for
from ._predictor import masks_for
from ._running import StandIn, chain_of, unwrap
from ._spaces import Observations, masked
from ._storage import PublicName
from ._utils import Array


class Controller(PublicName, StandIn):
    """Run a fitted policy one step at a time, and keep its memory between the steps.

    You can pass a Controller to `evaluate` and `rollout`. They run its policy, and do not change
    the memory of the Controller.

    Parameters
    ----------
    policy : estimator or PID
        A fitted estimator, Pipeline or search, or a `PID` or a list of them. A PID by itself knows
        no action space, so it keeps only to its own ``limits``.

    Attributes
    ----------
    state : tuple or None
        What the policy remembers of the previous step. `reset` clears it.

    Examples
    --------
    >>> import gymnasium as gym
    >>> from sklpg import NPG, Controller
    >>> env = gym.make("Pendulum-v1")
    >>> controller = Controller(NPG(memory="pid", total_steps=2000).fit(env))
    >>> obs, info = env.reset()
    >>> controller.reset()
    >>> controller(obs, info).shape
    (1,)
    """

    def __init__(self, policy: Any) -> None:
        (cascades_of if is_pid(policy) else chain_of)(policy)  # which refuse anything else
        self.policy = policy
        self.reset()

    def stands_for(self) -> Any:
        return self.policy

    def reset(self) -> None:
        """Clear the memory. Call it at the start of each episode."""
        self.state: Any = None
        self._alone: Any = None

    def _chain(self, obs: Any) -> Any:
        """A PID by itself is set up for the first observation after each reset."""
        if not is_pid(self.policy):
            return chain_of(self.policy)
        self._alone = vars(self).get("_alone") or chain_of(self.policy, obs)
        return self._alone

    def __getstate__(self) -> dict[str, Any]:
        return {"policy": self.policy, "state": self.state}

    def take_over(self, obs: Any, action: Any) -> None:
        """Set the memory so that control passes to the policy without a bump.

        Call it in the place of `reset` when the plant is already running, by hand or under another
        controller. The next action, on this observation, is then the given one. This needs one
        sum for each action. Otherwise it comes as near as the sums allow, with the plant taken to
        have rested at this observation and action. A policy without memory stays as it is.

        Parameters
        ----------
        obs : observation
            The present one.
        action : action
            The one that is being applied. It is clipped to the action space.
        """
        observations, steps, own = self._chain(obs)
        x, actions = _one(observations, obs), own.actions
        try:
            applied = actions.flatten_list([action])
        except (TypeError, ValueError, LookupError):
            applied = np.full((1, 1), np.nan)
        if not np.isfinite(applied).all():
            raise ValueError(
                f"take_over needs one finite action of {actions.space}; got {action!r}."
            )
        for step in steps:
            x = as_function(step)(x)
        if isinstance(own, TunedPID):
            self.state = tuple(own.loops.state_for(own.gains, x[0], applied[0]))
        elif own.terms:
            self.state = state_for(own, x, applied.clip(actions.low, actions.high))

    def __call__(self, obs: Any, info: Any = None, *, action_mask: Any = None) -> Any:
        """Compute the action for the episode's next step. After an error, the memory is as it was.

        Parameters
        ----------
        obs : observation
            A single one.
        info : dict, default=None
            Its ``"action_mask"`` is applied, unless the policy has ``mask_actions=False``.
        action_mask : array-like, default=None
            The mask, if it is in neither ``info`` nor ``obs``.

        Returns
        -------
        action : action
            A member of the action space.
        """
        observations, steps, own = self._chain(obs)
        x = _one(observations, obs)
        if not isinstance(info, Mapping | None):
            raise TypeError(
                "info must be the info dict that the environment returned. To give an action "
                "mask, pass it as action_mask=."
            )
        masks = None
        if own.actions.groups or action_mask is not None:
            masks = masks_for(unwrap(self.policy)[0], action_mask, observations, x, info)
        for step in steps:
            x = as_function(step)(x)
        if isinstance(own, TunedPID):
            state = self.state or np.zeros(own.loops.n_states)
            actions, state = own.loops.step(own.gains, state, x[0])
            self.state = tuple(state)
            return own.actions.split(own.actions.decode(np.array([actions])), 1)[0]
        if own.terms and self.state:
            x = own.terms.after(*self.state, x, own.terms.anti_windup(own.actor()))
        elif own.terms:
            x = own.terms.first(x)
        outputs = masked(own.actor().outputs(x), masks)
        self.state = x, outputs
        return own.actions.split(own.actions.decode(outputs), 1)[0]

    def __repr__(self) -> str:
        return f"Controller({self.policy!r})"


def _one(observations: Observations, obs: Any) -> Array:
    x = observations.parse(obs)[0]
    if len(x) != 1:
        raise ValueError(
            f"A Controller takes one observation at a time; got {len(x)}. Make one Controller "
            "for each environment."
        )
    return x
