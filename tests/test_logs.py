import io
import pickle

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium.spaces import Discrete
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_array_equal
from problems import THREE_STATES
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline

from sklpg import (
    ARS,
    DPG,
    NPG,
    Episodes,
    ImportanceSampledPG,
    OffPAC,
    evaluate,
    evaluate_off_policy,
    model_selection,
    rollout,
)
from sklpg.features import RBFFeatures
from sklpg.simulators import LQR

PLANT = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10, max_episode_steps=20)


def controller(plant, gain, std=0.1):
    return NPG(initial_policy=gain, initial_std=std, target_return=-1e9).fit(plant)


@pytest.fixture(scope="module")
def logs():
    return rollout(controller(PLANT, [[-0.1, -0.2]]), PLANT, n_episodes=300)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(12 * 11), 11)
    columns = {
        "episode": episode,
        "step": step,
        "x": rng.normal(size=132),
        "v": rng.normal(size=132),
    }
    columns |= {"action": rng.integers(2, size=132), "reward": rng.random(132), "probability": 0.5}
    last = step == 10
    return pd.DataFrame(
        columns | {"terminated": last & (episode < 4), "truncated": last & (episode >= 4)}
    )


def read(table, **names):
    return Episodes.from_dataframe(table, observation=["x", "v"], **names)


def outcome(episodes):
    return OffPAC(total_steps=500, random_state=0).fit(episodes).coef_


FORMS = {
    "shuffled": lambda t: t.sample(frac=1, random_state=0),
    "interleaved": lambda t: t.sort_values(["step", "episode"]),
    "other column order": lambda t: t[t.columns[::-1]],
    "flags as 0 and 1": lambda t: t.astype({"terminated": int, "truncated": float}),
    "all text": lambda t: t.astype(str).sample(frac=1, random_state=0),
    "float actions": lambda t: t.astype({"action": float}),
    "nullable dtypes": lambda t: t.convert_dtypes(),
    "through csv": lambda t: pd.read_csv(io.StringIO(t.to_csv())),
    "time stamps": lambda t: t.assign(step=pd.to_datetime(t.step, unit="s")).iloc[::-1],
    "no labels": lambda t: t.drop(columns=["episode", "step"]),
    "no truncated": lambda t: t.drop(columns="truncated"),
    "logarithms": lambda t: t.assign(log_probability=np.log(0.5)).drop(columns="probability"),
}


@pytest.mark.parametrize("form", FORMS)
def test_logs_as_people_have_them(form, table):
    assert_array_equal(outcome(read(FORMS[form](table))), outcome(read(table)))


def test_arrays_give_the_same_as_a_table(table):
    named = {
        k: table[k].tolist() for k in ["action", "reward", "probability", "terminated", "truncated"]
    }
    episodes = Episodes(table[["x", "v"]].to_numpy().tolist(), **named)
    assert_array_equal(outcome(episodes), outcome(read(table)))
    assert_allclose(episodes.returns, table.groupby("episode").reward.sum())
    assert episodes.action_space == Discrete(2)


def test_predict_finds_its_columns_by_name(table):
    fitted = OffPAC(total_steps=500, random_state=0).fit(read(table))
    assert_array_equal(
        fitted.predict(table[table.columns[::-1]]), fitted.predict(table[["x", "v"]].to_numpy())
    )


def test_a_step_without_a_next_observation_makes_no_transition(table):
    batch = read(table)._log.transitions
    assert len(batch) == 132 - 8 and table.reward[54] not in batch.rewards
    assert_array_equal(batch.final_obs[4], table.loc[54, ["x", "v"]].astype(float))
    last = table.step == 10
    table = table.assign(x2=np.where(last, 7, np.nan), v2=np.where(last, 8, np.nan))
    batch = read(table, next_observation=["x2", "v2"])._log.transitions
    assert len(batch) == 132 and (batch.final_obs == [7, 8]).all()


@pytest.mark.parametrize(
    "column, value, message",
    [
        ("v", None, "the cell is empty"),
        ("reward", "n/a", "the cell is empty, or not a finite number"),
        ("episode", np.nan, "the cell is empty"),
        ("probability", np.nan, "the cell is empty"),
        ("probability", 0, "above 0"),
        ("probability", 50, "at most 1"),
        ("terminated", 2, "True or False"),
        ("terminated", 1, "has later rows"),
        ("step", 5, "this step twice"),
        ("action", 3, "not in Discrete"),
    ],
)
def test_a_bad_cell_is_named(column, value, message, table):
    table = table.astype({column: object}).set_index(table.index + 100)
    table.loc[117, column] = value
    with pytest.raises(ValueError, match=f"Column '{column}', row 117: .*{message}"):
        read(table, action_space=Discrete(2))


def test_missing_columns(table):
    with pytest.raises(ValueError, match="reward column 'pay' is not among"):
        read(table, reward="pay")
    episodes = read(table.drop(columns="probability"))
    for cls in OffPAC, ImportanceSampledPG:
        with pytest.raises(ValueError, match="column 'probability'.*is missing.*DPG"):
            cls().fit(episodes)
    with pytest.raises(TypeError, match="needs an environment.*DPG"):
        NPG().fit(episodes)


def test_episodes_are_a_sequence(logs):
    train, test = train_test_split(logs, test_size=100, random_state=0)
    assert len(train) == 200 and len(logs[5:9] + logs[-1]) == 5
    assert_array_equal(logs[[7, 2]].returns, logs.returns[[7, 2]])
    assert_array_equal(pickle.loads(pickle.dumps(logs)).lengths, 20)
    assert DPG(total_steps=5000).fit(test).n_steps_ <= 5000


@pytest.mark.filterwarnings("ignore:The logs cannot support")
@pytest.mark.parametrize("cls", [DPG, OffPAC, ImportanceSampledPG])
@short_fits
def test_searches_and_pipelines_on_logs(cls, logs):
    logs = logs[:60]
    estimator, grid = cls(total_steps=4000, random_state=0), {"step_size": [0.001, 0.01]}
    search = GridSearchCV(estimator, grid, cv=KFold(2), error_score="raise").fit(logs)
    assert search.score(logs) == evaluate_off_policy(search, logs).mean
    assert (
        model_selection.GridSearchCV(estimator, grid, cv=2).fit(logs).best_score_
        == search.best_score_
    )
    pipe = make_pipeline(RBFFeatures(10, random_state=0), estimator).fit(logs)
    assert pipe.score(logs) == evaluate_off_policy(pipe, logs).mean
    assert PLANT.action_space.contains(np.clip(pipe.predict([0.0, 1.0]), -10, 10))


@pytest.mark.parametrize(
    "cls, share",
    [(DPG, 0.9), pytest.param(OffPAC, 0.5, marks=pytest.mark.slow), (ImportanceSampledPG, 0.1)],
)
def test_an_offline_fit_closes_the_gap(cls, share, logs):
    fitted = cls(random_state=0).fit(logs)
    poor, best = PLANT.expected_return([[-0.1, -0.2]]), PLANT.expected_return(PLANT.optimal_gain())
    assert PLANT.expected_return(fitted.coef_, fitted.intercept_) > poor + share * (best - poor)


@short_fits
def test_warnings_when_the_logs_cannot_support_an_estimate(logs):
    with pytest.warns(UserWarning, match="cannot support an estimate"):
        controller(PLANT, [[-1.5, -3.0]]).score(logs)
    only_zeros = Episodes(
        np.zeros(99),
        np.zeros(99),
        np.ones(99),
        terminated=np.ones(99),
        probability=np.ones(99),
        observation_space=Discrete(3),
        action_space=Discrete(2),
    )
    with pytest.warns(UserWarning, match="hold only 50% of the actions"):
        controller(THREE_STATES.simulator(), np.zeros((2, 3))).score(only_zeros)
    with pytest.raises(ValueError, match="deterministic policy with Box actions"):
        evaluate_off_policy(ARS(total_steps=1000).fit(PLANT), logs, method="weighted")


def test_a_deterministic_policy_is_judged_on_the_episodes_that_agree():
    model = THREE_STATES.simulator()
    episodes = rollout(controller(model, np.zeros((2, 3))), model, n_episodes=20_000)
    greedy = ARS(initial_policy=[[0, 0, 0], [1, 1, 1]], target_return=-99).fit(model)
    exact = np.linalg.solve(np.eye(3) - THREE_STATES.P[:, 1], THREE_STATES.r[:, 1])[0]
    assert greedy.score(episodes) == pytest.approx(exact, abs=0.3)


def test_cloning_an_expert():
    class Expert:
        def predict(self, obs):
            return int(obs @ [0.3, 1, 10, 2] > 0)

    episodes = rollout(Expert(), "CartPole-v1", n_episodes=5)
    clone = ARS(initial_policy=episodes, target_return=475, random_state=0)
    assert clone.fit("CartPole-v1").n_iter_ == 0 and evaluate(clone, "CartPole-v1").mean >= 475
    clone.set_params(features="fourier", target_return=0).fit("CartPole-v1")
    agrees = clone.predict(episodes._log.batch.obs) == episodes._log.batch.actions.argmax(axis=1)
    assert clone.n_iter_ == 0 and agrees.mean() > 0.95


def test_given_weights_in_other_features_and_of_the_wrong_shape():
    gain = PLANT.optimal_gain()
    fitted = NPG(initial_policy=gain, features="rbf", target_return=-1e9, random_state=0).fit(PLANT)
    assert fitted.predict([0.5, 0.2]) == pytest.approx(gain @ [0.5, 0.2], abs=0.05)
    with pytest.raises(ValueError, match=r"coef of shape \(1, 2\)"):
        NPG(initial_policy=[1, 2, 3]).fit(PLANT)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
@short_fits
def test_a_minari_dataset(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, buffers = gym.make(name), []
    env.action_space.seed(0)
    for i in range(6):
        first, steps = env.reset(seed=i)[0], []
        while not (steps and any(steps[-1][3:])):
            action = env.action_space.sample()
            steps.append((action, *env.step(action)[:4]))
        actions, seen, rewards, terminated, truncated = map(list, zip(*steps))
        seen = tuple(map(np.array, zip(first, *seen))) if name == "Blackjack-v1" else [first, *seen]
        masks = np.eye(2, dtype=np.int8)[[*actions, 0]]
        infos = {"cost": np.array([0, *actions]), "action_mask": masks}  # the reset has one too
        columns = seen, actions, rewards, terminated, truncated, infos
        buffers.append(EpisodeBuffer(i, i, None, *columns))
    minari.create_dataset_from_buffers("local/random-v0", buffers, env)
    returns = [sum(buffer.rewards) for buffer in buffers]
    episodes = Episodes.from_minari(
        minari.load_dataset("local/random-v0"), log_probability=np.log(0.5)
    )
    assert_array_equal(episodes.returns, returns)
    batch = episodes._log.batch
    assert_array_equal(batch.costs, batch.actions[:, 1])
    assert_array_equal(batch.masks, batch.actions)
    assert_array_equal(
        episodes[5]._log.batch.obs[0], gym.spaces.flatten(env.observation_space, first)
    )
    assert env.action_space.contains(OffPAC(total_steps=500).fit(episodes).predict(first))
