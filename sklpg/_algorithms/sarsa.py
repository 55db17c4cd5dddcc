from typing import Any

import numpy as np

from .._base import OnlineLearner, PolicySearch, Traces, Transition
from .._maths.temporal import step_size_for
from .._parameters import Count, Fraction, Positive, Steps
from .._policies import Policy
from .._spaces import masked
from .._training import Diagnostics, Parameter, TaskTags
from .._utils import Array


class SARSALearner(OnlineLearner):
    tags, survey_steps = TaskTags(actions="Discrete"), 1024
    looks_ahead, has_critic = True, False
    epsilon, trace_decay, gamma = Parameter(), Parameter(), Parameter()

    def iterate(self) -> Diagnostics:
        return super().iterate() | {"epsilon": self.decayed(self.epsilon)}

    def choose(self, policy: Policy, phi: Array, masks: Any) -> Array:
        values = masked(phi.dot(policy.weights.T), masks)
        explores = self.rng.random((len(phi), 1)) < self.decayed(self.epsilon)
        candidates = explores | (values == values.max(axis=1, keepdims=True))
        return masked(candidates + self.rng.random(values.shape), masks)  # the noise breaks ties

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        W = policy.weights
        q = np.einsum("na,na->n", step.actions, step.phi.dot(W.T))
        next_q = np.einsum("na,na->n", step.next_actions, step.next_phi.dot(W.T))
        gradients = (step.actions[:, :, None] * step.phi[:, None, :]).reshape(len(q), -1)
        z = traces["q"].add(gradients, self.gamma * self.trace_decay, step.t)
        rate = step_size_for(step.phi, self.decayed(self.step_size), self.phi_square)
        policy.theta += rate * step.errors(q, next_q, self.gamma).dot(z)


class SARSA(PolicySearch):
    """SARSA(lambda) (Rummery and Niranjan, 1994), for ``Discrete`` actions.

    It learns the value of each action by temporal differences, and the fitted policy takes the
    action with the highest value. These values are seldom linear in the observation, so use
    ``features="rbf"`` unless the observations are discrete.

    Parameters
    ----------
    step_size : float
        The learning rate, which is divided by the mean squared norm of the features. It decays to a
        tenth of this value by the end of the budget.
    epsilon : float
        The probability of taking a random action during training. It decays to a tenth of this
        value by the end of the budget.
    trace_decay : float
        The decay rate lambda of the eligibility traces. At 0 the value estimates bootstrap after
        one step, and at 1 they use whole returns.
    gamma : float
        The discount factor.
    batch_size : int
        The number of environment steps per entry of ``history_``. The algorithm itself learns after
        every step.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - The decay of ``epsilon``.

    Even with ``published=True``, the values are linear in the features, whereas the paper uses a
    neural network.

    References
    ----------
    - Rummery and Niranjan (1994). On-line Q-learning using connectionist systems. Technical report
      CUED/F-INFENG/TR 166, University of Cambridge.

    Examples
    --------
    >>> from sklpg import SARSA
    >>> SARSA(total_steps=5000, random_state=0).fit("FrozenLake-v1").coef_.shape
    (4, 16)
    """

    step_size: Positive = 0.15
    total_steps: Steps = 500_000
    epsilon: Fraction = 0.2
    trace_decay: Fraction = 0.9
    gamma: Fraction = 0.99
    batch_size: Count = 2048

    _learner = SARSALearner
