"""The judge, on returns whose true mean is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

from sklpg._experience import Budget, Results
from sklpg._judge import Candidate, Forecast, Judge, Trials
from sklpg._judge.intervals import Context, interval
from sklpg._judge.statistics import betting_test, sample_size, t_test

# From a generator and a number of episodes to their returns, and whether each failed.
RETURNS = {
    "lottery": lambda rng, n: (500.0 * (rng.random(n) > 0.1), np.zeros(n, bool)),
    "cliff": lambda rng, n: (rng.normal(48, 0.5, n) - 520 * (x := rng.random(n) < 0.17), x),
    "gaussian": lambda rng, n: (rng.normal(size=n), np.zeros(n, bool)),
}


def results(returns, failed=False, seeds=None, checksums=None, costs=0.0):
    returns, n = np.array(returns, float), len(returns)
    failed, seeds = np.resize(failed, n), np.arange(n) if seeds is None else np.array(seeds)
    checksums = seeds if checksums is None else np.resize(checksums, n)
    columns = np.resize(costs, n), 10 - 5 * failed, np.ones(n, bool), failed, returns, checksums
    return Results(seeds, returns, *columns, np.empty((n, 0)))


def judge_of(*candidates, target=None, cost_limit=None):
    def seen():
        joined = sum((x.results for x in candidates), Results.none())
        return joined.returns, joined.lengths

    return Judge(target, cost_limit, seen)


def episodes_until_met(kind, target, seed):
    """The judge is asked again after every batch, and nothing has been seen before."""
    rng, candidate = np.random.default_rng(seed), Candidate(None)
    judge = judge_of(candidate, target=target)
    for n in range(5, 201, 5):
        candidate.results += results(*RETURNS[kind](rng, 5), seeds=range(n - 5, n))
        if n >= 30 and judge.verdict(candidate) == "met":
            return n
    return np.inf


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "target"), [("lottery", 475), ("cliff", 40), ("gaussian", 0.3)])
def test_a_target_above_the_mean_is_met_in_few_runs(kind, target):
    assert np.isfinite([episodes_until_met(kind, target, x) for x in range(1000)]).mean() <= 0.05


def test_a_target_one_deviation_below_the_mean_is_soon_confirmed():
    needed = [episodes_until_met("gaussian", -1, seed) for seed in range(200)]
    assert min(needed) >= 30 and np.median(needed) <= 60


def test_the_t_test_is_the_bayes_factor_of_a_normal_prior_on_the_effect():
    gaps = np.array([0.3, 1.2, -0.4, 0.9, 0.7])
    t, n = stats.ttest_1samp(gaps, 0).statistic, len(gaps)
    mixed = quad(lambda x: stats.nct.pdf(t, n - 1, x * n**0.5) * stats.norm.pdf(x, 0, 2), -3, 4)[0]
    assert np.exp(t_test(gaps)) == pytest.approx(mixed / stats.t.pdf(t, n - 1), rel=1e-4)


def test_a_comparison_stays_valid_when_it_is_repeated():
    gaps = np.random.default_rng(0).normal(size=(400, 60))
    ever = [any(x[:n].sum() > 0 and t_test(x[:n]) >= np.log(10) for n in range(60)) for x in gaps]
    assert np.mean(ever) <= 0.05


def test_a_bet_on_a_fair_game_keeps_its_stake_on_average():
    games = [np.array([a, b]) for a in (-3.0, 1, 1, 1) for b in (-3.0, 1, 1, 1)]
    assert np.mean([np.exp(betting_test(x, -3)) for x in games]) == pytest.approx(1 - 0.5**8)
    n = int(np.ceil(sample_size(np.ones(1), -20, 3.0)))
    assert betting_test(np.ones(n), -20) >= 3 > betting_test(np.ones(n // 2), -20)


def test_an_interval_allows_for_what_other_episodes_have_shown():
    assert interval(np.array([1.0]), Context()) == (-np.inf, np.inf)
    assert interval(np.array([1.0, 3]), Context()) == pytest.approx(stats.t.interval(0.95, 1, 2, 1))
    assert interval(np.full(10, 500.0), Context(0, 500)) == pytest.approx((500 * 0.05**0.1, 500))
    assert interval(np.zeros(3), Context(0, 900))[1] > 500
    one_in_twenty = Context(similar=np.repeat([0.0, 500], [5, 95]))
    assert interval(np.full(4, 500.0), one_in_twenty) == pytest.approx((450, 500))


@pytest.mark.parametrize("n", [2, 4, 10])
def test_the_interval_of_skewed_costs_holds_and_stays_below_the_ceiling(n):
    """The returns are those of a quadratic cost from a normal start, whose mean is -2."""
    samples = -np.random.default_rng(n).chisquare(2, (2000, n))
    low, high = np.transpose([interval(x, Context(bounds=(-np.inf, 0), spread=1)) for x in samples])
    assert np.mean((low < -2) & (high > -2)) > 0.92 and high.max() <= 0
    plain = np.array([interval(x, Context()) for x in samples])
    assert n > 2 or np.median(high - low) < np.median(np.diff(plain))


def test_earlier_failures_raise_the_bar_and_poor_policies_do_not():
    steady = Candidate(None, results=results(100 + np.sin(np.arange(40))))
    for failed, verdict in (False, "met"), (True, "undecided"):
        poor = Candidate(None, results=results([-900] * 9, failed))
        assert judge_of(poor, steady, target=97).verdict(steady) == verdict


def test_the_episodes_that_picked_a_policy_do_not_count():
    candidate = Candidate(None, results=results([9] * 50))
    candidate.pick()
    candidate.results += results([1, 2, 3], seeds=[50, 51, 52])
    report = judge_of(candidate, target=5).report(candidate)
    assert (report.mean_return, report.n_episodes, report.target) == (2, 3, "undecided")


def test_only_identical_trajectories_need_fewer_episodes():
    same, equal = (Candidate(None, results=results([7] * 5, checksums=x)) for x in (0, range(5)))
    assert judge_of(same, target=7).verdict(same) == "met"
    assert judge_of(same, target=8).verdict(same) == "missed"
    assert judge_of(equal, target=7).verdict(equal) == "undecided"


def test_pairs_decide_where_means_cannot_and_a_given_start_stays_in_doubt():
    luck = 100 * np.random.default_rng(0).normal(size=8)
    start, old = (Candidate(None, start=x, results=results(luck)) for x in ("given", ""))
    clear = Candidate(None, results=results(luck + 1))
    unclear = Candidate(None, results=results(luck + [9, -7] * 4))
    judge = judge_of(start)
    assert judge.choose([start, clear]) is clear and judge.choose([start, unclear]) is start
    assert judge.choose([old, unclear]) is unclear


@pytest.mark.parametrize(
    ("usual", "n_episodes", "replaces"), [(40, 20, False), (40, 200, True), (10, 20, True)]
)
def test_a_given_start_is_not_replaced_at_the_risk_of_a_rare_failure(usual, n_episodes, replaces):
    """One episode in ten has failed in training. That says nothing if training was doing badly."""
    fails = np.arange(100) % 10 == 5
    training = Candidate(None, results=results(usual - 500 * fails, fails))
    start = Candidate(None, start="given", results=results([30] * 20))
    new = Candidate(None, results=results([40] * n_episodes))
    judge = judge_of(training, start, new)
    assert judge.prefers(new, start) == judge.stays_ahead(new, start) == replaces


def test_a_model_is_evidence_as_far_as_it_has_been_right():
    start = Candidate(None, start="given", forecast=Forecast(0, 0, 1))
    trusted, doubtful = (Candidate(None, forecast=Forecast(5, 0, x)) for x in (1, 9))
    assert judge_of().prefers(trusted, start) and not judge_of().prefers(doubtful, start)


def test_the_limit_comes_first_and_the_simpler_of_two_equals_wins():
    linear, dear = (Candidate(None, results=results([x] * 5, costs=x > 0)) for x in (-101, 9))
    rich = Candidate(None, complexity=1, results=results([-100] * 5))
    assert judge_of(cost_limit=0.5).choose([dear, rich, linear]) is linear
    assert judge_of(target=-100.5).choose([linear, rich]) is rich


def expected(mean, **params):
    return Candidate(None, forecast=Forecast(mean, 0, 0), **params)


@pytest.mark.parametrize("real, wins", [([121, 120], True), ([500, -400], False)])
def test_real_episodes_that_lie_far_apart_overrule_a_model(real, wins):
    new = expected(-1700, results=results(real, seeds=[7, 8]))
    old = expected(-1500, results=results([-698, -690]))
    assert judge_of(new, old).prefers(new, old) == wins


def test_a_model_that_runs_wild_hardly_widens_an_interval():
    low, high = interval(np.linspace(-705, -695, 7), Context(bounds=(-np.inf, 200), spread=2))
    assert -720 < low < high < -680


@pytest.mark.parametrize("mean, wins", [(-109, True), (-111, False)])
def test_a_sum_that_removes_a_steady_error_may_cost_a_tenth(mean, wins):
    plain, summing = expected(-100), expected(mean, complexity=1, settles=True)
    assert judge_of().prefers(summing, plain) is wins
    assert not judge_of().prefers(expected(-99, complexity=1), plain)


@pytest.mark.parametrize("mean, wins", [(-180, True), (-200, False)])
def test_a_bounded_policy_may_give_up_a_tenth_of_the_lead(mean, wins):
    judge, bounded = judge_of(), expected(mean, diverges=False)
    judge.return_of_start, diverging = -1000, expected(-100, diverges=True)
    assert judge.prefers(bounded, diverging) is wins
    assert judge.prefers(diverging, bounded) is not wins


def test_a_race_ends_as_soon_as_it_is_settled():
    def run(candidate, seeds):
        candidate.results += results(np.sin(seeds) + candidate.policy, seeds=seeds)
        task.budget.spend(10 * len(seeds))

    task, finalists = (
        SimpleNamespace(budget=Budget(), n_tasks=1, horizon=10, moving_scale=None),
        [Candidate(0), Candidate(5)],
    )
    Trials(judge_of(*finalists), task, run, np.random.default_rng(0)).race(finalists, 5000)
    assert task.budget.spent == 60


def trials_of(candidate, return_of, target, *others):
    def run(candidate, seeds):
        n = len(candidate.results)
        returns = [return_of(n + i) for i in range(len(seeds))]
        candidate.results += results(returns, seeds=seeds)
        task.budget.spend(10 * len(seeds))

    task = SimpleNamespace(budget=Budget(100_000), n_tasks=1, horizon=10, moving_scale=None)
    judge = judge_of(*others, candidate, target=target)
    return Trials(judge, task, run, np.random.default_rng(0))


@pytest.mark.parametrize("spare_steps, is_met", [(0, False), (1000, True)])
def test_spare_steps_go_to_a_policy_whose_first_episodes_were_unlucky(spare_steps, is_met):
    candidate = Candidate(None, results=results([80, 110, 105]))
    assert trials_of(candidate, lambda _: 110, 100).confirm(candidate, spare_steps) is is_met


@pytest.mark.parametrize("first_miss, is_met", [(10, False), (np.inf, True)])
def test_a_policy_that_has_never_missed_runs_until_it_does(first_miss, is_met):
    crash = Candidate(None, results=results([0], failed=True))
    candidate = Candidate(None, results=results([100] * 4))
    trials = trials_of(candidate, lambda n: 100 - 5 * (n == first_miss), 98, crash)
    assert not trials.confirm(candidate)  # which would take over 200 episodes
    assert trials.run_until_it_fails(candidate) is is_met
    assert len(candidate.results) > 200 if is_met else len(candidate.results) == 11


def test_a_poor_episode_of_doing_nothing_is_no_mishap_of_a_good_policy():
    judge = judge_of(Candidate(None, results=results([-10] * 9 + [-900] + [-10] * 9)))
    assert judge.worst_failure(-20) == -900
    judge.idle_returns = lambda: [-900]
    assert judge.worst_failure(-20) == -10


@pytest.mark.parametrize(
    ("learned", "nothing", "is_replaced"),
    [
        ([500], [9], False),
        ([500], [9, 10, 8], True),
        ([12], [9, 10, 8], False),
        ([-100, -500, -90], [-500] * 3, True),
        ([-10, -60, -20], [-40, -50, -70], False),
    ],
)
def test_few_episodes_replace_doing_nothing_only_if_they_are_far_beyond_its_own(
    learned, nothing, is_replaced
):
    new, start = Candidate(None), Candidate(None, start="nothing")
    for candidate, returns in (new, learned), (start, nothing):
        candidate.results += results(np.array(returns, float), seeds=range(len(returns)))
    assert judge_of(new).prefers(new, start) == is_replaced
