"""A simulator that is fitted on logs."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtr
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED

from .._declared import NamedParts
from .._experience import Batch, Budget, Log
from .._logs.episodes import as_log
from .._maths import mean_and_std
from .._parameters import COUNT, Rule, or_auto
from .._policies.memory import MEMORY, NAMED_MEMORIES
from .._storage import Stored
from .._utils import Array, warn
from ..simulators import Simulator
from .dynamics import Guess, pick
from .excitation import lacks_excitation
from .glitches import describe, find_glitches, mended
from .gradients import NarxScenarios
from .learned import Hints, Learned, learned_from
from .networks import Payoffs
from .reward import Reward
from .smooth import SmoothNetworks
from .steps import Steps, applied_in, episodes_of_rows

MOST_MODELLED = 40  # numbers in an observation and an action, where a fit makes its own model
_STEPS_AHEAD = 10
_FUNCTION = Rule("a function", callable).or_none()
_REGRESSOR = Rule(
    "a scikit-learn regressor", lambda x: isinstance(x, BaseEstimator) and is_regressor(x)
).or_none()


class LearnedSimulator(Stored, NamedParts, Simulator):
    """A model of an environment, learned from `Episodes` and usable wherever a `Simulator` is.

    It learns the initial states, the dynamics and their noise, the rewards, the costs, and when
    episodes terminate. By default it uses ridge regressions on linear, quadratic and cosine
    features, or a table if observations and actions are all discrete. The regressions use at most
    20,000 steps.

    Parameters
    ----------
    regressor : regressor, default=None
        Any scikit-learn regressor, for the dynamics and the rewards. It is cloned for each output.
    reward : callable, default=None
        A known reward function, used instead of a learned one. It is called as
        ``reward(obs, action, next_obs)`` with one row per step, and returns a value for each row.
    terminated : callable, default=None
        A known termination condition, used instead of a learned one. It is called as
        ``terminated(next_obs)`` with one row per step, and returns a flag for each row.
    memory : "auto", "pid", Memory or None, default=None
        Gives the model inputs from earlier steps, for tasks whose observation is not the whole
        state. The model then also estimates a constant disturbance in each episode, such as a load,
        if the logs show one. ``"auto"`` chooses among the default regression, an ensemble of small
        neural networks, and a lagged regression. That one reads earlier steps and products of its
        inputs, replays signals that the actions do not move, and explains the reward by errors. It
        is taken if the observation shows a set point. Otherwise the models are compared by their
        multi-step predictions on held-out parts of the logs. See :doc:`/few_steps`.
    max_episode_steps : int, default=None
        The length of an episode, by default that of the longest logged one. The
        ``max_episode_steps`` of an estimator or of `~sklpg.rollout` replaces it, and may be longer.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the features.

    Attributes
    ----------
    observation_space, action_space : gymnasium.Space
        Those of the logs.

    Notes
    -----
    The **lagged regression** reads up to 8 earlier observations and 20 earlier actions, with at
    most 100 numbers in each history, and up to 12 products of its inputs. It predicts a cosine and
    a sine as one angle, and turns actions into a rotating frame where they act in one. It treats
    large residuals as outliers, and is linear beyond the logged range. Its episodes replay the
    log's prediction errors in order, which reproduces loads and drifts, and each uses one of four
    sets of coefficients that fit about equally well. If gain and delay clearly vary over eight or
    more episodes, or are varied by `~sklpg.wrappers.Perturb` with delays at most ten steps apart,
    those sets are the corners of their ranges. The other kinds of model learn only the average
    plant. Its reward is a sum of the costs of a few errors, or a product of their scores. Each may
    be quadratic, absolute, logarithmic or bell-shaped.

    The **general regression** keeps as many of its terms as predict best. It also fits any reward
    that errors do not explain, and gives the mean of one that rests on hidden chance.

    The **networks** see only the present step. They are tried on continuous tasks with no set
    point and at least 1,000 steps, but not with a ``reward``, ``terminated`` or ``regressor``.
    `~sklpg.Dyna` and `~sklpg.AutoPolicy` also leave them out on logs, and with a fixed ``memory``.
    Training on them may reset the environment a few hundred times.

    Components that repeat exactly and wrap round, such as the hour, are looked up and not
    predicted. A cost is modelled as whether there is any, and how much, so that it is exactly 0
    where the data show safety. Of an episode that runs away, only the early steps are used. Where
    few episodes were logged, further initial states are drawn near theirs.

    References
    ----------
    - Deisenroth and Rasmussen (2011). PILCO: a model-based and data-efficient approach to policy
      search.

    Examples
    --------
    >>> from sklpg import NPG, rollout
    >>> from sklpg.simulators import LearnedSimulator
    >>> logs = rollout(NPG(total_steps=99, random_state=0).fit("Pendulum-v1"), "Pendulum-v1")
    >>> LearnedSimulator(random_state=0).fit(logs[:15]).score(logs[15:]) > 0.95
    True
    """

    _kind = "simulator"
    _learned: Learned
    _named_parts: ClassVar = {"memory": NAMED_MEMORIES}
    n_initial_noise, n_step_noise, _has_own_limit = 1, 3, False
    __metadata_request__fit = __metadata_request__score = {"logs": UNUSED}

    def __init__(
        self,
        regressor: Any = None,
        *,
        reward: Any = None,
        terminated: Any = None,
        memory: Any = None,
        max_episode_steps: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.regressor, self.reward, self.terminated = regressor, reward, terminated
        self.memory, self.max_episode_steps = memory, max_episode_steps
        self.random_state = random_state

    def fit(self, logs: Any, y: None = None) -> "LearnedSimulator":
        """Learn the model.

        Parameters
        ----------
        logs : Episodes
            The logged episodes. Their actions must contain some noise, so that the effect of an
            action can be identified. Action probabilities are not needed.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted simulator.
        """
        check_simulator(self)
        if glitches := find_glitches(log := _log_of(logs)):
            warn(describe(glitches, log))
        learn(self, log := mended(log, glitches), Budget(), Hints())
        if lacks_excitation(log):
            warn(
                "An action in these logs never varies, or is fully determined by the observation, "
                "so its effect cannot be told from the state's effect. The model will not know "
                "what other actions do. Record new logs with some noise in the actions."
            )
        return self

    def score(self, logs: Any, y: None = None) -> float:
        """Compute the R² of the observations ten steps ahead, given the logged actions.

        Parameters
        ----------
        logs : Episodes
            The episodes to predict, preferably ones that the model was not fitted on. Episodes of
            fewer than ten steps are predicted to their end.
        y : None
            Ignored.

        Returns
        -------
        r2 : float
            The R², averaged over the components of the observation that vary. 1 is a perfect
            prediction, and 0 is no better than predicting their mean.
        """
        batch, applied = replayable(self, logs)
        left = np.repeat(batch.starts + batch.lengths, batch.lengths) - np.arange(len(batch))
        begins = np.flatnonzero((left >= _STEPS_AHEAD) | (batch.t == 0))
        begins = begins[:: 1 + len(begins) // 2000]
        n_steps, size = np.minimum(left[begins], _STEPS_AHEAD), learned_of(self).terms.source.size
        truth = Steps.of(batch, applied, size, begins + n_steps - 1).obs
        guesses = open_loop(self, batch, applied, begins, _STEPS_AHEAD)[0]
        errors = np.mean((guesses[n_steps - 1, np.arange(len(begins))] - truth) ** 2, axis=0)
        spread = mean_and_std(batch.all_obs[:, :size])[1]
        return (
            float(1 - np.mean(errors[spread > 0] / spread[spread > 0] ** 2))
            if spread.any()
            else 1.0
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "_learned" in vars(self)

    @property
    def observation_space(self) -> Any:  # type: ignore[override]
        return learned_of(self).terms.source.space

    @property
    def action_space(self) -> Any:  # type: ignore[override]
        return learned_of(self).terms.actions.space

    @property
    def _names(self) -> Any:  # type: ignore[override]
        terms = learned_of(self).terms
        return terms.source.names, terms.actions.names

    @property
    def action_mask(self) -> Any:  # type: ignore[override]
        """A function that gives the mask of the nearest logged state, if masks were logged."""
        learned = learned_of(self)
        return None if learned.masks is None else learned.nearest_masks

    def _time_limit(self) -> int:
        return self.max_episode_steps or learned_of(self).horizon

    @property
    def _scenarios(self) -> Any:  # type: ignore[override]
        dynamics = learned_of(self).dynamics
        kind = {Reward: NarxScenarios, Payoffs: SmoothNetworks}.get(type(dynamics.pays))
        structure = dynamics.moves.structure
        is_learned = not (
            self.reward
            or self.terminated
            or (structure and (structure.products.frame or structure.angles.size))
        )
        return partial(kind, learned_of(self)) if kind and is_learned else None

    def initial(self, noise: Array) -> Array:  # type: ignore[override]
        """Draw initial states; see `Simulator`."""
        starts = learned_of(self).starts
        return starts[pick(ndtr(noise[:, 0]), len(starts))]

    def observe(self, states: Array) -> Any:  # type: ignore[override]
        """Compute the observations of the given states; see `Simulator`."""
        source = learned_of(self).terms.source
        return source.unflatten(states[:, : source.size])

    def step(self, states: Array, actions: Any, noise: Array) -> tuple[Any, ...]:  # type: ignore[override]
        """Draw next states, rewards, termination flags and any costs; see `Simulator`."""
        following, guess = advance(self, states, actions, noise)
        return following, guess.paid[:, 0], guess.terminated, *guess.paid.T[1:]


def learn(simulator: LearnedSimulator, log: Log, budget: Budget, hints: Hints) -> LearnedSimulator:
    return with_learned(simulator, learned_from(log, simulator, budget, hints))


def with_learned(simulator: LearnedSimulator, learned: Learned) -> LearnedSimulator:
    simulator._learned = learned
    return simulator


def learned_of(simulator: LearnedSimulator) -> Learned:
    if not simulator.__sklearn_is_fitted__():
        raise NotFittedError("This LearnedSimulator is not fitted yet. Call fit with Episodes.")
    return simulator._learned


def check_simulator(simulator: LearnedSimulator) -> None:
    _REGRESSOR.check("regressor", simulator.regressor)
    _FUNCTION.check("reward", simulator.reward)
    _FUNCTION.check("terminated", simulator.terminated)
    or_auto(MEMORY).check("memory", simulator.memory)
    COUNT.or_none().check("max_episode_steps", simulator.max_episode_steps)


def advance(
    simulator: LearnedSimulator, states: Array, actions: Any, noise: Any
) -> tuple[Array, Guess]:
    """Without ``noise``, the mean prediction."""
    terms, dynamics = learned_of(simulator).terms, learned_of(simulator).dynamics
    applied = terms.actions.flatten(actions)
    seen, hidden = states[:, : terms.size], states[:, terms.size :]
    uniform = None if noise is None else ndtr(noise)
    guess = dynamics(seen, applied, uniform, hidden)
    following = guess.obs
    if states.shape[1] > terms.source.size:
        following = terms.after(seen, applied, following, applied=applied)
        following = np.concatenate([following, dynamics.moves.hidden_after(hidden)], axis=1)
    if simulator.reward:
        rewards = simulator.reward(simulator.observe(states), actions, simulator.observe(following))
        guess.paid[:, 0] = _batched("reward", rewards, len(states))
    if simulator.terminated:
        ended = simulator.terminated(simulator.observe(following))
        guess.terminated[:] = _batched("terminated", ended, len(states))
    return following, guess


def _batched(name: str, values: Any, n: int) -> Array:
    if np.size(values) != n:
        raise ValueError(
            f"{name} gets a batch, and must give a value for each of its {n} rows; got shape "
            f"{np.shape(values)}. Index columns, as in obs[:, 0], and sum with axis=1."
        )
    return np.ravel(values)


def replayable(simulator: LearnedSimulator, logs: Any) -> tuple[Batch, Array]:
    """The logged steps with the model's own states, and the actions as they were applied."""
    terms = learned_of(simulator).terms
    log = _log_of(logs).like(terms.source, terms.actions)
    if not (log.observations.is_like(terms.source) and log.actions.is_like(terms.actions)):
        raise ValueError(
            "The logs must have the spaces that the simulator was fitted on. The simulator has "
            f"the spaces {terms.source.space} and {terms.actions.space}, but the logs have "
            f"{log.observations.space} and {log.actions.space}."
        )
    batch = log.remembered(terms).transitions
    return batch, applied_in(log, batch)


def states_at(simulator: LearnedSimulator, batch: Batch, applied: Array, rows: Array) -> Array:
    """The model's states at logged rows. An episode's constants are measured on all its steps."""
    learned = learned_of(simulator)
    if learned.dynamics.moves.structure:
        return np.column_stack([batch.obs[rows], 0 * rows, batch.t[rows]])
    if learned.starts.shape[1] == learned.terms.size:
        return batch.obs[rows]
    steps = Steps.of(batch, applied, learned.terms.source.size, np.arange(len(batch)))
    effects = batch.totals(learned.dynamics.surprises(steps)) / batch.lengths[:, None]
    return np.hstack([batch.obs[rows], effects[steps.episodes[rows]]])


def open_loop(
    simulator: LearnedSimulator, batch: Batch, applied: Array, rows: Array, n_steps: int
) -> tuple[Array, Array]:
    """The mean observations and payments after each step, under ``applied`` from ``rows`` on.

    Given signals are replayed from the batch.
    """
    actions, guesses = learned_of(simulator).terms.actions, []
    states = states_at(simulator, batch, applied, rows)
    structure = learned_of(simulator).dynamics.moves.structure
    is_given = structure.given if structure else np.zeros(0, bool)
    following = Steps.of(batch, applied, len(is_given), np.arange(len(batch))).obs
    for k in range(n_steps):
        taken = actions.decode(applied[np.minimum(rows + k, len(applied) - 1)])
        states, guess = advance(simulator, states, taken, None)
        if is_given.any():
            recorded = following[np.minimum(rows + k, len(applied) - 1)]
            states[:, np.flatnonzero(is_given)] = guess.obs[:, is_given] = recorded[:, is_given]
        guesses.append(guess)
    return np.array([x.obs for x in guesses]), np.array([x.paid for x in guesses])


def predicted(simulator: LearnedSimulator, logs: Any) -> Log:
    """The logs as the model would have them, from each start and the actions alone."""
    (batch, applied), log = replayable(simulator, logs), _log_of(logs)
    obs, paid = open_loop(simulator, batch, applied, batch.starts, batch.lengths.max())
    episode, terms = (
        episodes_of_rows(batch),
        learned_of(simulator).terms,
    )
    obs = np.concatenate([batch.obs[None, batch.starts, : terms.source.size], obs])
    paid, final_obs = paid[batch.t, episode], obs[batch.lengths, episode[batch.starts]]
    costs = batch.costs if batch.costs is None or paid.shape[1] == 1 else paid[:, 1]
    batch = replace(
        batch, obs=obs[batch.t, episode], rewards=paid[:, 0], costs=costs, final_obs=final_obs
    )
    return replace(log.like(terms.source, terms.actions), batch=batch)


def _log_of(logs: Any) -> Log:
    if (log := as_log(logs)) is None:
        raise TypeError(
            f"Expected sklpg.Episodes; got {type(logs).__name__}. Record some with sklpg.rollout, "
            "or let sklpg.Dyna run the environment."
        )
    return log
