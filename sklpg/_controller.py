"""A fitted policy, run step by step."""

from collections.abc import Mapping
from typing import Any

from ._policies import as_function
from ._predictor import masks_for
from ._running import StandIn, chain_of, unwrap
from ._spaces import masked
from ._storage import PublicName


class Controller(PublicName, StandIn):
    """Run a fitted policy one step at a time, and keep its memory between the steps.

    You can pass a Controller to `evaluate` and `rollout`. They run its policy, and do not change
    the memory of the Controller.

    Parameters
    ----------
    policy : estimator
        A fitted estimator, Pipeline or search.

    Attributes
    ----------
    state : tuple or None
        The policy's inputs and outputs at the previous step. `reset` clears them.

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
        chain_of(policy)  # which refuses what is not a fitted policy
        self.policy = policy
        self.reset()

    def stands_for(self) -> Any:
        return self.policy

    def reset(self) -> None:
        """Clear the memory. Call it at the start of each episode."""
        self.state: Any = None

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
        observations, steps, own = chain_of(self.policy)
        x = observations.parse(obs)[0]
        if len(x) != 1:
            raise ValueError(
                f"A Controller takes one observation at a time; got {len(x)}. Make one Controller "
                "for each environment."
            )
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
        if own.terms and self.state:
            x = own.terms.after(*self.state, x, own.terms.anti_windup(own.actor()))
        elif own.terms:
            x = own.terms.first(x)
        outputs = masked(own.actor().outputs(x), masks)
        self.state = x, outputs
        return own.actions.split(own.actions.decode(outputs), 1)[0]

    def __repr__(self) -> str:
        return f"Controller({self.policy!r})"
