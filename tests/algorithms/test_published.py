"""``published=True`` runs each paper's rule.

Most tests record what a simulator saw during ``fit``, work the updates out again from that record
with none of sklpg's maths, and compare them with the iterates that a callback saw.
"""

from collections import namedtuple
from functools import partial

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose
from problems import THREE_STATES, Regulator, central_differences
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp, ndtr, rel_entr, softmax
from sklearn.tree import DecisionTreeRegressor

import sklpg
from sklpg import Simulator
from sklpg.simulators import LQR

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GAMMA, LAMBDA, RIDGE = 0.9, 0.8, {"rcond": 1e-10}
Step = namedtuple("Step", "s a r following terminated t")
Update = namedtuple("Update", "before after seen")


def watch(estimator, simulator, record, n_updates, start):
    """Each update's weights, and the record up to it. Its own steps are the last ones there."""
    updates = []

    def note(fitted):
        after = np.column_stack([fitted.coef_, fitted.intercept_]).ravel()
        updates.append(Update(updates[-1].after if updates else start, after, list(record)))
        return len(updates) == n_updates

    estimator.set_params(published=True, random_state=0).fit(simulator, callback=note)
    assert len(updates) == n_updates
    return updates


def assert_moves(update, step, rtol=1e-6):
    size = np.abs(step).max()
    assert size > 1e-4
    assert_allclose(update.after - update.before, step, rtol=0, atol=rtol * size)


def adam(step_size):
    gradients = []

    def step(gradient):
        gradients.insert(0, gradient)
        age = np.arange(len(gradients))
        mean = np.average(gradients, axis=0, weights=0.9**age)
        square = np.average(np.square(gradients), axis=0, weights=0.999**age)
        return step_size * mean / np.sqrt(square)

    return step


# Three states, in one lane. Policies and critics see the state's indicator and a constant.

PHI = np.column_stack([np.eye(3), np.ones(3)])
LOGITS = np.log(THREE_STATES.pi).T


def three_states(s, a, noise):
    following = int((ndtr(noise) > THREE_STATES.P[s, a].cumsum()).sum())
    return following % 3, THREE_STATES.r[s, a], following == 3


def endless(s, a, noise):
    return *three_states(s, a, noise)[:2], False


def tabular(
    estimator, n_updates=2, rule=three_states, actions=None, start=LOGITS, limit=200, gamma=GAMMA
):
    record = []

    def step(states, taken, noise):
        ((s, t),), a = states.astype(int), taken.item()
        following, reward, terminated = rule(s, a, noise.item())
        record.append(Step(s, a, reward, following, terminated, t))
        return np.array([[following, t + 1.0]]), np.array([reward]), np.array([terminated])

    simulator = Simulator(
        Discrete(3),
        actions or Discrete(2),
        initial=lambda noise: np.zeros((len(noise), 2)),
        step=lambda *lanes: tuple(
            map(np.concatenate, zip(*(step(*(x[None] for x in lane)) for lane in zip(*lanes))))
        ),
        observe=lambda states: states[:, 0].astype(int),
        n_step_noise=1,
        max_episode_steps=limit,
    )
    estimator.set_params(n_envs=1, gamma=gamma, initial_policy=start, total_steps=30_000)
    theta = np.column_stack([start, np.zeros(len(start))]).ravel()
    return watch(estimator, simulator, record, n_updates, theta)


def last_episodes(update, n):
    starts = [i for i, step in enumerate(update.seen) if step.t == 0][-n:]
    return [update.seen[i:j] for i, j in zip(starts, [*starts[1:], None])]


def pi(theta):
    return softmax(PHI @ theta.reshape(2, 4).T, axis=1)


def score(theta, s, a):
    return np.outer(np.eye(2)[a] - pi(theta)[s], PHI[s]).ravel()


def scores(theta, steps):
    return np.array([score(theta, x.s, x.a) for x in steps])


def chances(theta, steps):
    return pi(theta)[[x.s for x in steps], [x.a for x in steps]]


def mean_kl(old, new, steps):
    return rel_entr(pi(old), pi(new)).sum(axis=1)[[x.s for x in steps]].mean()


def fisher(theta, steps):
    p = pi(theta)
    each = [
        np.kron(np.diag(p[s]) - np.outer(p[s], p[s]), np.outer(PHI[s], PHI[s])) for s in range(3)
    ]
    return np.mean([each[x.s] for x in steps], axis=0)


def sized(direction, matrix, kl):
    return np.sqrt(2 * kl / (direction @ matrix @ direction)) * direction


def discounted(episode):
    return np.array([GAMMA**x.t * x.r for x in episode])


def td_error(x, values):
    return x.r + GAMMA * (not x.terminated) * values[x.following] - values[x.s]


@pytest.mark.parametrize("form", ["episodic", "reward_to_go"])
def test_reinforce_follows_the_likelihood_ratio_gradient(form):
    estimator = sklpg.REINFORCE(step_size=0.05, form=form, baseline=None, n_episodes=40)
    for update in tabular(estimator, 3):
        gradient = 0
        for episode in last_episodes(update, 40):
            to_go = discounted(episode)[::-1].cumsum()[::-1]
            credit = to_go if form == "reward_to_go" else np.full(len(episode), to_go[0])
            gradient += credit @ scores(update.before, episode) / 40
        assert_moves(update, 0.05 * gradient)


def test_enac_regresses_returns_on_summed_scores():
    for update in tabular(sklpg.ENAC(n_episodes=40, damping=0.0)):
        episodes = last_episodes(update, 40)
        rows = [[*GAMMA ** np.arange(len(e)) @ scores(update.before, e), 1] for e in episodes]
        w = np.linalg.lstsq(rows, [discounted(e).sum() for e in episodes], **RIDGE)[0][:-1]
        assert_moves(update, sized(w, fisher(update.before, sum(episodes, [])), 0.05))


def test_nac_steps_along_the_solution_of_lstd_q():
    for update in tabular(sklpg.NAC(batch_size=200, trace_decay=LAMBDA, damping=0.0)):
        steps, z, matrix, vector = update.seen[-200:], 0, 0, 0
        for x in steps:
            now = np.r_[np.eye(3)[x.s], score(update.before, x.s, x.a)]
            then = np.r_[np.eye(3)[x.following] * (not x.terminated), np.zeros(8)]
            z = GAMMA * LAMBDA * z * (x.t > 0) + now
            matrix, vector = matrix + np.outer(z, now - GAMMA * then), vector + z * x.r
        w = np.linalg.lstsq(matrix, vector, **RIDGE)[0][3:]
        assert_moves(update, sized(w, fisher(update.before, steps), 0.03))


@short_fits
def test_nac_lowers_gamma_on_a_diverging_plant_unless_published():
    plant = LQR([[1.05]], [[1.0]], max_action=0.1, max_episode_steps=200)

    def least_gamma(published):
        nac = sklpg.NAC(published=published, total_steps=20_000, random_state=0)
        return nac.fit(plant).history_["gamma"].min()

    assert least_gamma(False) < least_gamma(True) == 0.99


def with_advantages(estimator):
    """Updates, their steps and standardised GAE. The tree's values are each state's mean target."""
    estimator.set_params(batch_size=200, gae_lambda=LAMBDA, critic=DecisionTreeRegressor())
    values = np.zeros(3)
    for update in tabular(estimator):
        steps, advantages = update.seen[-200:], np.zeros(201)
        for i, x in reversed(list(enumerate(steps))):
            ahead = GAMMA * LAMBDA * (not x.terminated) * advantages[i + 1]
            advantages[i] = td_error(x, values) + ahead
        advantages, states = advantages[:-1], [x.s for x in steps]
        values = values + np.bincount(states, advantages) / np.bincount(states)
        yield update, steps, (advantages - advantages.mean()) / advantages.std()


def test_actor_critic_follows_the_gradient_with_gae():
    step = adam(0.1)
    for update, steps, advantages in with_advantages(sklpg.ActorCritic(form="batch")):
        assert_moves(update, step(advantages @ scores(update.before, steps) / 200), 1e-4)


def natural_step(theta, steps, advantages, kl):
    matrix, gradient = fisher(theta, steps), advantages @ scores(theta, steps) / len(steps)
    return sized(np.linalg.pinv(matrix, **RIDGE) @ gradient, matrix, kl)


def test_npg_takes_the_undamped_natural_step():
    for update, steps, advantages in with_advantages(sklpg.NPG(form="batch")):
        assert_moves(update, natural_step(update.before, steps, advantages, 0.03))


@pytest.mark.parametrize("rule", [endless, three_states])
def test_npg_is_kakades_rule_on_the_rewards_less_their_average(rule):
    estimator = sklpg.NPG(batch_size=200, gae_lambda=LAMBDA, critic=DecisionTreeRegressor())
    values = np.zeros(3)
    for update in tabular(estimator, rule=rule, limit=500, gamma="auto"):
        steps, advantages = update.seen[-200:], np.zeros(201)
        average = np.mean([x.r for x in steps]) if rule is endless else 0
        for i, x in reversed(list(enumerate(steps))):
            ahead = (not x.terminated) * (values[x.following] + LAMBDA * advantages[i + 1])
            advantages[i] = x.r - average + ahead - values[x.s]
        advantages, states = advantages[:-1], [x.s for x in steps]
        values = values + np.bincount(states, advantages) / np.bincount(states)
        assert_moves(
            update, natural_step(update.before, steps, advantages - advantages.mean(), 0.03)
        )


def test_episodic_npg_uses_the_fisher_matrix_of_whole_episodes():
    for update in tabular(sklpg.NPG(form="episodic", step_size=0.03), gamma="auto"):
        episodes = last_episodes(update, 64)
        sums = np.array([scores(update.before, e).sum(axis=0) for e in episodes])
        returns = np.array([sum(x.r for x in e) for e in episodes])
        gradient, matrix = (returns - returns.mean()) @ sums / 64, sums.T @ sums / 64
        direction = np.linalg.pinv(matrix, **RIDGE) @ gradient
        assert_moves(update, sized(direction, fisher(update.before, sum(episodes, [])), 0.03))


def test_trpo_shortens_the_natural_step_until_it_is_within_the_bound():
    n_shortened = 0
    for update, steps, advantages in with_advantages(sklpg.TRPO(step_size=0.2)):
        old = update.before
        step = natural_step(old, steps, advantages, 0.2)
        while (
            mean_kl(old, old + step, steps) > 0.2
            or chances(old + step, steps) / chances(old, steps) @ advantages <= advantages.sum()
        ):
            step, n_shortened = 0.8 * step, n_shortened + 1
        assert_moves(update, step)
    assert n_shortened


@pytest.mark.parametrize("objective", ["clip", "penalty"])
def test_ppo_climbs_its_surrogate_for_every_epoch(objective):
    def surrogate(old, steps, advantages, beta, theta):
        ratios = chances(theta, steps) / chances(old, steps)
        if objective == "clip":
            return np.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages).mean()
        return (ratios * advantages).mean() - beta * mean_kl(old, theta, steps)

    step, beta, kls = adam(0.3), 1.0, []
    for update, steps, advantages in with_advantages(sklpg.PPO(objective=objective, step_size=0.3)):
        theta, function = update.before, partial(surrogate, update.before, steps, advantages, beta)
        for _ in range(6):
            theta = theta + step(central_differences(function, theta, 1e-6))
            kls.append(mean_kl(update.before, theta, steps))
        beta *= 2 if kls[-1] > 0.045 else 0.5 if kls[-1] < 0.02 else 1
        assert_moves(update, theta - update.before, 1e-4)
    assert max(kls[:5]) > 4 * 0.03  # where the default would have ended the epochs


def test_importance_sampled_pg_climbs_the_return_under_mixture_weights():
    def weights(theta):
        u = np.array([chances(theta, e).prod() for e in pool]) / behaviour
        return u / u.sum()

    def value(theta):
        return weights(theta) @ [discounted(e).sum() for e in pool]

    pool, thetas = [], []
    estimator = sklpg.ImportanceSampledPG(optimizer="line_search", n_episodes=30, max_climbs=1)
    for update in tabular(estimator, 3):
        old = update.before
        pool, thetas = pool + last_episodes(update, 30), [*thetas, old]
        behaviour = np.mean([[chances(x, e).prod() for e in pool] for x in thetas], axis=0)
        matrix = fisher(old, sum(pool, [])) + np.eye(8)
        step = sized(np.linalg.solve(matrix, central_differences(value, old)), matrix, 0.1)
        while (
            value(old + step) <= value(old)
            or 0.2 * (weights(old + step) ** 2).sum() > (weights(old) ** 2).sum()
        ):
            step = step / 2
        assert_moves(update, step)


def test_importance_sampled_pg_starts_its_climb_along_the_plain_gradient():
    (update,) = tabular(sklpg.ImportanceSampledPG(n_episodes=30, max_climbs=1), 1)
    episodes = last_episodes(update, 30)
    returns = np.array([discounted(e).sum() for e in episodes])
    gradient = (returns - returns.mean()) @ [scores(update.before, e).sum(axis=0) for e in episodes]
    length = np.linalg.norm(update.after - update.before)
    assert_moves(update, length * gradient / np.linalg.norm(gradient))


def test_step_rwr_takes_the_weighted_frequencies_of_the_actions():
    (update,) = tabular(sklpg.RWR(population_size=200, step_size=2.0), 1)
    episodes, counts = last_episodes(update, 200), np.zeros((3, 2))
    to_go = np.concatenate(
        [discounted(e)[::-1].cumsum()[::-1] / GAMMA ** np.arange(len(e)) for e in episodes]
    )
    for x, weight in zip(sum(episodes, []), np.exp(2 * to_go / np.ptp(to_go))):
        counts[x.s, x.a] += weight
    assert_allclose(pi(update.after), counts / counts.sum(axis=1, keepdims=True), atol=1e-3)


def test_step_reps_solves_the_primal_problem():
    def walk(s, a, noise):
        return (s + a) % 3, THREE_STATES.r[s, a], False

    estimator = sklpg.REPS(population_size=50, step_size=0.1)
    (update,) = tabular(estimator, 1, walk, limit=20)
    q = np.zeros((3, 2))
    for x in sum(last_episodes(update, 50), []):
        q[x.s, x.a] += GAMMA**x.t

    def imbalance(p):  # of the discounted visits; summed over the states, it makes p sum to 1
        stay, go = p.reshape(3, 2).T
        return stay + go - GAMMA * (stay + np.roll(go, 1)) - (1 - GAMMA) * np.eye(3)[0]

    q = q.ravel() / q.sum()
    constraints = [
        {"type": "eq", "fun": imbalance},
        {"type": "ineq", "fun": lambda p: 0.1 - rel_entr(p, q).sum()},
    ]
    best = minimize(
        lambda p: -p @ THREE_STATES.r.ravel(), q, bounds=[(1e-9, 1)] * 6, constraints=constraints
    )
    p = best.x.reshape(3, 2)
    assert best.success
    assert_allclose(pi(update.after), p / p.sum(axis=1, keepdims=True), atol=5e-3)


# The online rules. Their rates are over the squared length of the features, which is 2.


def first_steps(estimator, **task):
    """The first update, and its 100 steps, each with the one after it."""
    first, second = tabular(estimator.set_params(batch_size=100), **task)
    steps = first.seen[-100:]
    return first, zip(steps, [*steps[1:], second.seen[-100]])


def test_sarsa_bootstraps_on_the_action_that_it_takes():
    update, steps = first_steps(sklpg.SARSA(trace_decay=LAMBDA, epsilon=0.5))
    W, Z = update.before.reshape(2, 4), 0
    for x, then in steps:
        error = x.r + GAMMA * (not x.terminated) * W[then.a] @ PHI[then.s] - W[x.a] @ PHI[x.s]
        Z = GAMMA * LAMBDA * Z * (x.t > 0) + np.outer(np.eye(2)[x.a], PHI[x.s])
        W = W + 0.15 / 2 * error * Z
    assert_moves(update, W.ravel() - update.before)


def test_online_actor_critic_moves_along_its_traces():
    update, steps = first_steps(sklpg.ActorCritic(step_size=0.1, gae_lambda=LAMBDA))
    theta, v, z_theta, z_v = update.before, np.zeros(4), 0, 0
    for x, _ in steps:
        error, decay = td_error(x, PHI @ v), GAMMA * LAMBDA * (x.t > 0)
        z_theta, z_v = decay * z_theta + score(theta, x.s, x.a), decay * z_v + PHI[x.s]
        theta, v = theta + 0.01 / 2 * error * z_theta, v + 0.1 / 2 * error * z_v
    assert_moves(update, theta - update.before)


def test_wittens_actor_has_no_baseline():
    update, steps = first_steps(sklpg.ActorCritic(form="witten", step_size=0.1))
    theta, v = update.before, np.zeros(4)
    for x, _ in steps:
        target = x.r + GAMMA * (not x.terminated) * PHI[x.following] @ v
        theta = theta + 0.01 / 2 * target * score(theta, x.s, x.a)
        v = v + 0.1 / 2 * (target - PHI[x.s] @ v) * PHI[x.s]
    assert_moves(update, theta - update.before)


@pytest.mark.parametrize(
    ("form", "rate", "powers"),
    [("average_reward", 0.1 / 3, (0, 0)), ("two_time_scales", 0.1 / 10, (0.9, 0.6))],
    ids=["average_reward", "two_time_scales"],
)
def test_konda_and_tsitsiklis_bound_the_step_by_the_critics_size(form, rate, powers):
    estimator = sklpg.ActorCritic(form=form, step_size=0.1, gae_lambda=LAMBDA)
    update, steps = first_steps(estimator, gamma="auto")
    theta, w, z, mean_reward = update.before, np.zeros(12), 0, update.seen[-100].r
    for k, (x, then) in enumerate(steps):
        age = 1 + k / (estimator.total_steps / 10)
        actor, critic = rate / 2 / age ** powers[0], 0.1 / 4 / age ** powers[1]
        now, following = (np.r_[score(theta, y.s, y.a), PHI[y.s]] for y in (x, then))
        error, z = x.r - mean_reward + w @ (following - now), LAMBDA * z + now
        theta = theta + actor * (w @ now) * now[:8] / (1 + np.linalg.norm(w))
        w, mean_reward = w + critic * error * z, mean_reward + critic * (x.r - mean_reward)
    assert_moves(update, theta - update.before)


def test_incremental_nac_moves_along_the_compatible_weights():
    update, steps = first_steps(sklpg.NAC(form="incremental", critic_step_size=0.05))
    theta, v, w = update.before, np.zeros(4), np.zeros(8)
    for x, _ in steps:
        error, psi = td_error(x, PHI @ v), score(theta, x.s, x.a)
        v = v + 0.05 / 2 * error * PHI[x.s]
        w = w + 0.005 / max(0.5, psi @ psi / 3) * (error - w @ psi) * psi
        theta = theta + 0.001 / 2 * w
    assert_moves(update, theta - update.before)


def test_off_pac_weights_its_traces_and_has_a_gtd_critic():
    update, steps = first_steps(sklpg.OffPAC(trace_decay=0.4), rule=endless)
    theta, v, h, z_theta, z_v = update.before, np.zeros(4), np.zeros(4), 0, 0
    for x, _ in steps:
        rho, error, chi = pi(theta)[x.s, x.a] / 0.5, td_error(x, PHI @ v), PHI[x.s]
        z_v = rho * (chi + GAMMA * 0.4 * z_v)
        z_theta = rho * (score(theta, x.s, x.a) + GAMMA * 0.4 * z_theta)
        v = v + 0.1 / 2 * (error * z_v - GAMMA * 0.6 * (h @ z_v) * PHI[x.following])
        h = h + 0.02 / 2 * (error * z_v - (h @ chi) * chi)
        theta = theta + 0.05 / 2 * error * z_theta
    assert_moves(update, theta - update.before)


def test_dpg_is_copdac_q():
    def cycle(s, a, noise):
        assert abs(a) < 1
        return (s + 1) % 3, -((a - s + 0.5) ** 2), False

    task = {"rule": cycle, "actions": Box(-1, 1, (1,), np.float64), "start": np.zeros((1, 3))}
    update, steps = first_steps(sklpg.DPG(noise=0.1), **task)
    W, U, v = update.before, np.zeros(4), np.zeros(4)
    for x, _ in steps:
        phi = PHI[x.s]
        slope = (x.a - W @ phi) / 0.1 * phi  # of Q in U, with actions in units of the noise
        error = td_error(x, PHI @ v) - U @ slope
        W = W + 0.001 / 2 * (U @ phi) * phi
        U = U + 0.1 / 3 / max(2, slope @ slope / 3) * error * slope
        v = v + 0.1 / 2 * error * phi
    assert_moves(update, W - update.before)


# A function of four weights. An episode observes -C and C, so its two actions give the weights
# away, and ends at 0, so that the observations have a mean of 0 and a variance of 1.

C, RADIUS = np.sqrt(1.5), 0.05
CURVATURE, BEST = np.array([100, 1, 0.01, 30]), np.array([0.2, -0.2, 0.1, -0.1])


def bowl(thetas):
    return -((thetas - BEST) ** 2) @ CURVATURE / 2


def black_box(estimator, n_updates, n_tried, function=bowl):
    """Updates, and the weights that each one tried."""
    record = []

    def step(states, actions, noise):
        t, first = states[:, 0], states[:, 1:]
        thetas = np.stack([(actions - first) / (2 * C), (actions + first) / 2], 2).reshape(-1, 4)
        record.append(thetas[t == 1])
        return np.column_stack([t + 1, actions]), function(thetas) * (t == 1), t == 1

    simulator = Simulator(
        Box(-2, 2, (1,), np.float64),
        Box(-1, 1, (2,), np.float64),
        initial=lambda noise: np.zeros((len(noise), 3)),
        step=step,
        observe=lambda states: np.array([-C, C, 0])[states[:, :1].astype(int)],
        max_episode_steps=2,
    )
    estimator.set_params(radius=RADIUS)
    if estimator.get_params().get("form") != "auto":  # that is a step form, with no such parameter
        estimator.set_params(n_episodes=1)
    updates = watch(estimator, simulator, record, n_updates, np.zeros(4))
    return [(update, np.vstack(update.seen)[-n_tried:]) for update in updates]


def test_cmaes():
    weights = np.log(4.5 / np.arange(1, 5))
    for update, tried in black_box(sklpg.CMAES(), 3, 8):
        best = tried[np.argsort(-bowl(tried))[:4]]
        assert_allclose(update.after, weights @ best / weights.sum(), atol=1e-12)


def mirrored(update, tried):
    """The offsets of the pairs, and their returns."""
    assert_allclose(tried[::2] + tried[1::2] - 2 * update.before, 0, atol=1e-12)
    return tried[::2] - update.before, bowl(tried[::2]), bowl(tried[1::2])


def assert_gain_sequence(estimator, updates, gradients):
    """The first step is a radius long, and no later one is longer."""
    delay = 0.1 * estimator.total_steps / estimator.history_["steps"][0]
    a = RADIUS * (1 + delay) ** 0.602 / np.abs(gradients[0]).max()
    for k, ((update, _), gradient) in enumerate(zip(updates, gradients)):
        step = a / (k + 1 + delay) ** 0.602 * gradient
        assert_moves(update, step * min(1, RADIUS / np.abs(step).max()), 1e-9)


def exact_gradients(updates):
    return [CURVATURE * (BEST - update.before) for update, _ in updates]


def test_kiefer_wolfowitz_has_gain_sequences_and_keeps_the_gradients_proportions():
    estimator = sklpg.KieferWolfowitz(step_size=1.0)
    updates = black_box(estimator, 5, 8)
    for k, pair in enumerate(updates):
        assert_allclose(mirrored(*pair)[0], RADIUS / (k + 1) ** 0.101 * np.eye(4), atol=1e-12)
    assert_gain_sequence(estimator, updates, exact_gradients(updates))


def test_spsa_has_gain_sequences_and_divides_by_its_signs():
    estimator, gradients = sklpg.SPSA(step_size=1.0, n_directions=1), []
    updates = black_box(estimator, 5, 2)
    for k, pair in enumerate(updates):
        (offset,), plus, minus = mirrored(*pair)
        assert_allclose(np.abs(offset), RADIUS / (k + 1) ** 0.101)
        gradients.append((plus - minus) / (2 * offset))
    assert_gain_sequence(estimator, updates, gradients)


def test_finite_differences_finds_the_gradient_of_a_quadratic():
    estimator = sklpg.FiniteDifferences()
    updates = black_box(estimator, 5, 16)
    assert_gain_sequence(estimator, updates, exact_gradients(updates))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("method", [sklpg.SPSA, sklpg.KieferWolfowitz])
@pytest.mark.filterwarnings("ignore:.*still rising")
@pytest.mark.slow
def test_stochastic_approximation_converges_on_the_regulator(method, seed):
    regulator, ratios = Regulator(), []
    # The first gradient sets the gain, so the start is stable. It costs 1.9 times the optimum.
    estimator = method(initial_policy=[[-0.3, -0.5]], radius=0.01, step_size=3.0, n_episodes=8)
    estimator.set_params(published=True, total_steps=200_000, random_state=seed)
    estimator.fit(regulator.simulator, callback=lambda x: ratios.append(regulator.cost_ratio(x)))
    assert ratios[-1] < 1.05  # the last iterate, which validation has not picked


def test_pgpe_moves_its_mean_and_its_deviations():
    std = np.full(4, RADIUS)
    for update, tried in black_box(sklpg.PGPE(step_size=0.5), 3, 32):
        offsets, plus, minus = mirrored(update, tried)
        spread, average = bowl(tried).std(), (plus + minus) / 2
        assert_moves(update, 0.5 * (plus - minus) / 2 @ offsets / 16 / spread)
    # The same seed draws the same directions, so fixed deviations show how far these have moved.
    learned, fixed = (black_box(sklpg.PGPE(std_step_size=x), 2, 32) for x in (0.1, 0.0))
    offsets, plus, minus = mirrored(*learned[0])
    spread, average = np.std([plus, minus]), (plus + minus) / 2
    by_log_std = (average - average.mean()) @ ((offsets / std) ** 2 - 1) / 16
    growth = mirrored(*learned[1])[0] / mirrored(*fixed[1])[0]
    assert_allclose(growth, np.tile(np.exp(0.1 * by_log_std / spread), (16, 1)))


def test_ars_steps_along_its_best_directions_and_then_whitens():
    ((update, tried),) = black_box(sklpg.ARS(), 1, 32)
    offsets, plus, minus = mirrored(update, tried)
    best = np.argsort(np.maximum(plus, minus))[-8:]
    step = (plus - minus)[best] @ offsets[best] / (8 * np.std([plus[best], minus[best]]))
    assert_moves(update, step / [C, 1, C, 1])  # it acted on -C and C, and keeps its weights


def test_ars_whitens_by_every_observation_so_far():
    lengths, seen = [2], []
    clock = Simulator(
        Box(0, 9, (1,), np.float64),
        Box(-1, 1, (1,), np.float64),
        initial=np.zeros_like,
        step=lambda t, a, noise: (t + 1, -(a[:, 0] ** 2), t[:, 0] + 1 >= lengths[-1]),
        max_episode_steps=9,
    )

    def note(ars):
        seen.append([ars._training.policy.mean[0], ars._training.policy.std[0]])
        lengths.append(6)
        return len(seen) == 2

    sklpg.ARS(published=True, n_episodes=1, random_state=0).fit(clock, callback=note)
    pooled = [*range(2), *range(6)]
    assert_allclose(seen, [[0.5, 0.5], [np.mean(pooled), np.std(pooled)]])


def reps_weights(returns):
    def dual(eta):
        return eta * (0.5 + logsumexp(returns / eta) - np.log(len(returns)))

    return softmax(returns / minimize_scalar(dual, bounds=(1e-3, 10), options={"xatol": 1e-10}).x)


@pytest.mark.parametrize(
    ("method", "weigh"),
    [(sklpg.REPS, reps_weights), (sklpg.RWR, lambda r: softmax(5 * r / np.ptp(r)))],
    ids=["REPS", "RWR"],
)
def test_reweighting_fits_a_full_gaussian_to_raw_returns(method, weigh):
    def ridge(thetas):  # it correlates two weights
        return bowl(thetas) - 500 * (thetas[:, 0] - thetas[:, 1]) ** 2

    updates = black_box(method(form="episodic", population_size=10_000), 2, 10_000, ridge)
    for update, tried in updates:
        assert_moves(update, weigh(ridge(tried)) @ tried - update.before, 1e-5)
    (_, first), (_, second) = updates
    root = np.linalg.cholesky(np.cov(first.T, aweights=weigh(ridge(first)), ddof=0))
    white = np.linalg.solve(root, second.T)
    assert_allclose(np.cov(white), np.eye(4), atol=0.06)  # four standard errors


def test_variational_rwr_finds_the_product_of_two_gaussians():
    ((update, tried),) = black_box(sklpg.RWR(form="variational", population_size=20_000), 1, 20_000)
    precision = 5 / np.ptp(bowl(tried)) * CURVATURE
    mean = precision * BEST / (precision + RADIUS**-2)
    assert_allclose(update.after, mean, atol=0.04 * RADIUS)


def positive(thetas):
    return np.exp(bowl(thetas))


def test_power_averages_the_best_rollouts_so_far_by_their_returns():
    pool = np.empty((0, 4))
    for update, tried in black_box(sklpg.PoWER(form="episodic"), 3, 24, positive):
        pool = np.vstack([pool, tried])
        best = pool[np.argsort(positive(pool))[-8:]]
        assert_moves(update, np.average(best, axis=0, weights=positive(best)) - update.before)


def test_step_power_regresses_the_noise_on_the_features():
    # Both steps have the same return and features of one length, so that is a weighted mean.
    for update, tried in black_box(sklpg.PoWER(), 2, 24, positive):
        best = tried[np.argsort(positive(tried))[-8:]]
        mean = np.average(best, axis=0, weights=positive(best))
        assert_moves(update, mean - update.before, 1e-5)


def test_pegasus_finds_the_riccati_gain_on_any_scenarios():
    estimator = sklpg.PEGASUS(gamma=GAMMA, n_episodes=4, total_steps=60_000)
    (update,) = watch(estimator, LQR([[1.0]], [[1.0]], max_action=5), [], 1, None)
    assert_allclose(update.after, [-0.588403, 0], atol=1e-5)


def test_guided_policy_search_clones_optimal_guides_and_stays_at_the_optimum():
    plant, record = LQR([[0.9]], [[1.0]], max_action=5), []

    def step(x, u, noise):
        record.append(np.column_stack([x, u]))
        return plant.step(x, u, noise)

    spaces = plant.observation_space, plant.action_space
    simulator = Simulator(*spaces, initial=plant.initial, step=step, max_episode_steps=50)
    estimator = sklpg.GuidedPolicySearch(gamma=GAMMA, step_size=0.02, n_episodes=10)
    (update,) = watch(estimator, simulator, record, 1, None)
    x, u = np.vstack(update.seen[-50:]).T  # the samples from the guides
    assert_allclose(update.after, np.polyfit(x, u, 1), atol=2e-3)  # but for the ridge
    # Later updates are trials, which can stray far. The fit keeps the best of them.
    fitted = estimator.set_params(total_steps=60_000).fit(simulator)
    assert fitted.n_iter_ >= 6
    for weights in update.after, [fitted.coef_.item(), fitted.intercept_.item()]:
        assert_allclose(weights, [plant.optimal_gain(GAMMA).item(), 0], atol=0.03)
