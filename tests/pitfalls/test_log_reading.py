"""Logs as people have them: the result of the clean form, or an error that names the cause."""

import datetime as dt
import io
import subprocess
import sys
import tracemalloc
from collections import OrderedDict
from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from everyone import short_fits
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from numpy.testing import assert_array_equal

from sklpg import Episodes, OffPAC

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
FLAGS = ["terminated", "truncated"]
NUMBER = Box(-np.inf, np.inf, (1,), np.float64)


@pytest.fixture
def log():
    """Three episodes of four steps, of which the first terminates."""
    row = np.arange(12)
    columns = {"episode": row // 4, "step": row % 4, "x": row / 4, "v": -row / 8}
    columns |= {"action": row % 2, "reward": row + 0.5, "probability": 0.5}
    return pd.DataFrame(columns | {"terminated": row == 3, "truncated": np.isin(row, [7, 11])})


def read(frame, observation=("x", "v"), **names):
    return Episodes.from_dataframe(frame, observation=observation, **names)


def from_arrays(frame, **more):
    named = {name: frame[name] for name in frame.columns.drop(["x", "v"])}
    return Episodes(frame[["x", "v"]].to_numpy(), **named, **more)


either = pytest.mark.parametrize("reader", [read, from_arrays])


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def through_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def assert_same(a, b):
    assert (a.observation_space, a.action_space) == (b.observation_space, b.action_space)
    assert a._log.has_final_obs == b._log.has_final_obs
    for field in fields(a._log.batch):
        assert_array_equal(getattr(a._log.batch, field.name), getattr(b._log.batch, field.name))


def with_steps(*episodes):
    labels = np.repeat(range(len(episodes)), list(map(len, episodes)))
    row = np.arange(len(labels))
    return Episodes(row, row % 2, row, episode=labels, step=np.concatenate(episodes))


HEADERS = {
    "capitals": lambda t: t.rename(columns=str.upper),
    "blanks": lambda t: t.rename(columns=" {}\xa0".format),
    "hyphen": lambda t: t.assign(probability=np.log(0.5)).rename(
        columns={"probability": "Log-Probability"}
    ),
    "index": lambda t: t.set_index("episode"),
    "levels": lambda t: t.rename(columns=str.title).set_index(["Episode", "Step", "X"]),
    "index and column": lambda t: t.set_index("episode", drop=False),
    "exact wins": lambda t: t.assign(Reward=0, STEP=0),
    "unused twice": lambda t: pd.concat([t, t.x.rename("a"), t.v.rename("a")], axis=1),
    "two header rows": lambda t: t.set_axis(pd.MultiIndex.from_product([t, [""]]), axis=1),
}


@pytest.mark.parametrize("form", HEADERS)
def test_headers(form, log):
    assert_same(read(HEADERS[form](shuffled(log))), read(log))


@short_fits
def test_feature_names_are_the_users_own(log):
    episodes = read(log.rename(columns={"x": "Cart Position"}), ["cart_position", "V"])
    assert list(OffPAC(total_steps=50).fit(episodes).feature_names_in_) == ["cart_position", "V"]


def test_a_loose_match_leaves_a_column_to_its_exact_name(log):
    renamed = log.drop(columns="probability").rename(columns={"v": "Probability"})
    assert read(renamed, ["x", "Probability"])._log.batch.log_prob is None
    with pytest.raises(ValueError, match="observation column 'X' is not among"):
        read(log, ["x", "X"])
    timed = shuffled(log).rename(columns={"step": "Step"})
    assert_same(read(timed, ["x", "Step"]), read(log, ["x", "step"]))


def test_a_column_twice(log):
    twice = pd.concat([log, log.reward], axis=1)
    for frame in twice, log.rename(columns={"reward": "Reward"}).assign(REWARD=0):
        with pytest.raises(ValueError, match="'reward' appears twice.*Drop or rename"):
            read(frame)
    with pytest.warns(UserWarning, match="'reward' was read, and 'reward.1' was not"):
        assert_same(read(through_csv(twice.to_csv(index=False))), read(log))
    assert_same(read(log.rename(columns={"v": "x.1"}), ["x", "x.1"]), read(log))


@pytest.mark.parametrize("name", ["done", "Dones", "is_done", "terminal", "terminations"])
@pytest.mark.parametrize("absent", [[], ["episode"], ["episode", "step"]])
def test_a_flag_that_may_mean_either(name, absent, log):
    frame = log.drop(columns=FLAGS + absent).assign(**{name: log.step == 3})
    with pytest.raises(ValueError, match=f"'{name}', row 3.*terminated='{name}' or truncated="):
        read(frame)
    assert read(frame, terminated=name)._log.batch.terminated.sum() == 3
    assert list(read(frame, truncated=name).lengths) == [4, 4, 4]
    if absent != ["episode"]:
        alone = {"episode": None} if absent else {}
        assert not read(frame, terminated=None, **alone)._log.batch.terminated.any()


def test_flags_are_refused_only_where_they_matter(log):
    done = log.assign(done=log.step == 3)
    timeouts = log.rename(columns={"truncated": "timeouts"})
    for frame in done, done.drop(columns="truncated"), timeouts, timeouts.assign(timeouts=30):
        assert_same(read(frame), read(log))
    with pytest.raises(ValueError, match="Column 'timeouts', row 7"):
        read(timeouts.drop(columns="episode"))
    with pytest.raises(ValueError, match="Column 'done', row 3"):
        read(done.drop(columns="terminated"), truncated="truncated")
    with pytest.raises(ValueError, match="Column 'done', row 3.*'yes'"):
        read(log.drop(columns=FLAGS).assign(done=np.where(log.step == 3, "yes", "no")))


@pytest.mark.parametrize("name", ["episode_id", "Run", "trial", "EpisodeNumber", "episode_x"])
def test_another_name_for_the_episode(name, log):
    frame = log.rename(columns={"episode": name})
    assert_same(read(frame), read(log))  # the flags say the same
    for absent in FLAGS, [*FLAGS, "step"], ["truncated", "step"]:
        # A step that repeats is an error. Without steps, the log may be one long episode.
        with (
            pytest.warns(UserWarning, match=f"no episode column.*'{name}'.*episode=None")
            if "step" in absent
            else pytest.raises(ValueError, match="this step twice.*episode=")
        ):
            read(frame.drop(columns=absent))
        assert list(read(frame.drop(columns=absent), episode=name).lengths) == [4, 4, 4]
    bare = frame.drop(columns=[*FLAGS, "step"])
    assert len(read(bare, episode=None)) == len(read(bare.assign(**{name: 7}))) == 1


def test_unused_measurements_are_not_taken_for_labels(log):
    bare = log.drop(columns=["episode", "step", *FLAGS])
    assert len(read(bare.assign(level=log.episode / 4, period=[4] + [None] * 11))) == 1


def test_episodes_that_only_the_index_shows(log):
    parts = [x.drop(columns=["episode", "step", *FLAGS]) for _, x in log.groupby("episode")]
    parts = [part.reset_index(drop=True) for part in parts]
    joined = pd.concat(parts)
    for frame in joined, pd.concat(parts, keys=list("abc")), through_csv(joined.to_csv()):
        with pytest.warns(UserWarning, match="read as 1 episode.*(index|Unnamed).*episode=None"):
            read(frame)
        assert len(read(frame, episode=None)) == 1
    assert len(read(pd.concat(parts, keys=list("abc"), names=["episode"]))) == 3
    assert_same(read(log.drop(columns="episode").set_axis(log.step.values)), read(log))


@pytest.mark.parametrize("name", ["t", "Time (s)", "timestamp", "time_step", "when"])
@pytest.mark.parametrize("absent", [[], FLAGS])
def test_a_time_that_contradicts_the_rows(name, absent, log):
    log = log.drop(columns=absent)
    time = pd.to_datetime(log.step, unit="s") if name == "when" else log.step
    frame = log.drop(columns="step").assign(**{name: time})
    assert_same(read(frame), read(log))
    with pytest.raises(ValueError, match="row 2: time seems to run backwards.*step=None"):
        read(frame.iloc[[0, 1, 3, 2, *range(4, 12)]])
    assert_same(read(shuffled(frame), step=name), read(log))


def test_times_that_do_not_order_the_rows(log):
    hours = log.drop(columns="step").assign(hour=(log.step + 22) % 24)
    assert_same(read(hours), read(log))
    bare = hours.drop(columns=FLAGS)
    assert len(read(bare, step=None)) == len(read(bare.assign(time=log.step))) == 3
    stamped = bare.drop(columns="hour").set_axis(pd.date_range("2024", periods=12))
    with pytest.raises(ValueError, match="time seems to run backwards.*rename_axis"):
        read(stamped[::-1])


DAYS = pd.date_range("2024-01-30", periods=4)
SUMMER_ENDS = pd.date_range("2024-10-27 00:00", periods=4, freq="30min", tz="UTC")
SUMMER_ENDS = SUMMER_ENDS.tz_convert("Europe/Berlin")
WORDS = ["one", "two", "three", "four"]
STEPS = {
    "number text": ["8", "9", " 10", "11.0"],
    "mixed": [8, "9", 10.0, "11"],
    "large": [str(2**60 + i) for i in range(4)],
    "tenths": np.arange(4, dtype=np.float32) / 10,
    "ISO dates": DAYS.strftime("%Y-%m-%d"),
    "year first": DAYS.strftime("%Y/%m/%d %H:%M"),
    "months": ["2023-12", "2024-01", "2024-02", "2024-03"],
    "fractions": [f"2024-01-30T10:00:{x}Z" for x in ["00", "00.5", "01", "01.50"]],
    "offsets": SUMMER_ENDS.astype(str),
    "zones": SUMMER_ENDS,
    "zoned objects": pd.Series(SUMMER_ENDS.to_pydatetime(), dtype=object),
    "dates": DAYS.date,
    "periods": pd.period_range("2023-11", periods=4, freq="M"),
    "durations": pd.to_timedelta(range(8, 12), "D"),
    "ordered": pd.Categorical(WORDS, WORDS, ordered=True),
    "counting down": pd.Categorical([3, 2, 1, 0], [3, 2, 1, 0], ordered=True),
    "unordered": pd.Categorical(["8", "9", "10", "11"]),
}


@either
@pytest.mark.parametrize("form", STEPS)
def test_steps_sort_in_time(form, reader, log):
    steps = pd.Series(STEPS[form]).iloc[log.step].set_axis(log.index)
    assert_same(reader(shuffled(log.assign(step=steps))), read(log))
    with pytest.warns(UserWarning, match="rows are missing"):
        assert list(reader(log.assign(step=steps).drop(5)).lengths) == [4, 1, 2, 4]


@either
@pytest.mark.parametrize("text", ["9:59", "30/01/2024", "2024-02-30", "first", "2024-01-30"])
def test_steps_that_have_no_order(text, reader, log):
    log = log.astype({"step": object})
    log.loc[5, "step"] = text
    with pytest.raises(ValueError, match=f"'step', row 5.*pandas.to_datetime.*'{text}'"):
        reader(log)


@pytest.mark.parametrize(
    "first", ["23:58", dt.time(8), "01/02/2024", "30-01-24", "2024-W01", "8 days", "0,5"]
)
def test_steps_that_the_user_must_convert(first):
    with pytest.raises(ValueError, match=f"row 0.*pandas.to_datetime.*step=None.*{first}"):
        with_steps([first, "2024-01-30"])


def test_dates_that_would_be_misplaced():
    with pytest.raises(ValueError, match="row 1: give a time zone in every row, or in none"):
        with_steps(["2024-01-30 10:00+02:00", "2024-01-30 10:01"])
    with pytest.warns(UserWarning, match="20240201 follows 20240131.*pandas.to_datetime"):
        with_steps(DAYS.strftime("%Y%m%d").astype(int))


LABELS = {
    "decimals": ["1.1", "1.10", "1.2"],
    "zeros": ["1", "01", "001"],
    "mixed": [9, "10", "a"],
    "signs": ["-10", "-2", "1e3"],
    "large": [str(2**70 + i) for i in range(3)],
    "text": ["run 10", "run 9", "run_1"],
    "dates": list(DAYS.date[:3]),
    "tuples": [(1, 9), (1, 10), (2, 0)],
}


@either
@pytest.mark.parametrize("form", LABELS)
def test_labels_stay_labels(form, reader, log):
    labels = pd.Series([LABELS[form][i] for i in log.episode], dtype=object)
    assert_same(reader(shuffled(log.assign(episode=labels))), read(log))


@pytest.mark.parametrize("same", [[1, "1", 1.0, " 1"], [1.0, "1.0", 1, 1], [0.5, "0.5"] * 2])
def test_a_number_and_its_text_are_one_label(same):
    assert len(Episodes(range(4), [0, 1] * 2, range(4), episode=same)) == 1


def test_a_label_of_several_columns(log):
    frame = log.assign(plant=log.episode // 2, run=log.episode % 2).drop(columns="episode")
    assert_same(read(shuffled(frame), episode=["plant", "run"]), read(log))


@either
@pytest.mark.parametrize("absent", [[], ["truncated"], FLAGS])
def test_no_transition_crosses_a_gap(absent, reader, log):
    holed = log.drop([1, 9])
    with pytest.warns(UserWarning, match="step 2 follows 0.*2 such gap") as caught:
        episodes = reader(holed.drop(columns=absent))
    assert len(caught) == 1
    split = holed.assign(episode=[0, 1, 1, 2, 2, 2, 2, 3, 4, 4])
    split["terminated"] &= "terminated" not in absent
    split["truncated"] = (split.episode.diff(-1) != 0) & ~split.terminated
    assert_same(episodes, read(split))
    assert not {0.5, 8.5} & set(episodes._log.transitions.rewards)


def test_the_next_observation_at_a_gap(log):
    log = log.assign(x2=log.x + 100, v2=log.v).drop(5)
    with pytest.warns(UserWarning, match="rows are missing"):
        batch = read(log, next_observation=["x2", "v2"])._log.transitions
    assert len(batch) == 11 and batch.final_obs[1, 0] == 101
    with pytest.warns(UserWarning, match="rows are missing"):
        sparse = read(log.assign(x2=log.x2.where(log.step == 3)), next_observation=["x2", "v2"])
    assert 4.5 not in sparse._log.transitions.rewards


@either
@pytest.mark.parametrize("absent", [[], ["truncated"], FLAGS])
@pytest.mark.parametrize("lost", [[10, 11], [7], [5, 6, 7, 11]])
def test_an_episode_that_stops_early_is_kept_as_truncated(lost, absent, reader, log):
    cut = log.drop(lost)
    marked = cut.assign(terminated=cut.terminated & ("terminated" not in absent))
    marked["truncated"] = (cut.episode.diff(-1) != 0) & ~marked.terminated
    assert_same(reader(cut.drop(columns=absent)), read(marked))
    assert_array_equal(read(marked).returns, cut.groupby("episode").reward.sum())


def test_the_next_observation_where_a_log_stops_early(log):
    log, names = log.assign(x2=log.x + 100, v2=log.v)[:10], {"next_observation": ["x2", "v2"]}
    assert read(log, **names)._log.transitions.final_obs[2, 0] == log.x2[9]
    sparse = read(log.assign(x2=log.x2.where(log.step == 3)), **names)
    assert list(sparse.lengths) == [4, 4, 2] and 9.5 not in sparse._log.transitions.rewards


def test_what_counts_as_a_gap():
    rng = np.random.default_rng(0)
    jittered = np.delete(np.arange(50) + rng.uniform(-0.05, 0.05, 50), 20)
    for steps, lengths in ([0, 2, 3], [1, 2]), (jittered, [20, 29]), ([0, 5, 10, 999], [3, 1]):
        with pytest.warns(UserWarning, match="rows are missing"):
            assert list(with_steps(steps).lengths) == lengths
    for waits in rng.exponential(size=(40, 6)), rng.uniform(1, 3, (40, 5)), [[1, 0.7, 2.2]]:
        assert len(with_steps(*np.cumsum(waits, axis=1))) == len(waits)
    assert len(with_steps(range(9), range(100, 109), range(0, 45, 5))) == 3


@either
@pytest.mark.parametrize(
    "actions, message",
    [
        ([0, 100], r"Box.*'action' holds only 0, 100"),
        ([0, 0.5, 1], r"Box.*only 0, 0.5, 1"),
        ([0, 50], r"Discrete\(51\).*only 0, 50"),
        ([-1, 1], r"Discrete\(3, start=-1\)"),
    ],
)
def test_a_doubtful_action_space(actions, message, reader, log):
    log = log.assign(action=np.resize(actions, 12))
    with pytest.warns(UserWarning, match=f"{message}.*action_space"):
        reader(log)
    assert reader(log, action_space=NUMBER).action_space == NUMBER


def test_a_switch_among_continuous_actions(log):
    assert read(log, action=["x", "v"]).action_space.shape == (2,)
    with pytest.warns(UserWarning, match="'action' holds only 0, 1"):
        read(log, action=["x", "action"])


@short_fits
def test_the_columns_of_a_dict_space_are_matched_by_key(log):
    space = Dict(OrderedDict(x=NUMBER, v=NUMBER))
    log = log.assign(x2=log.x + 1, v2=log.v - 1, next_x=log.x + 1, next_v=log.v - 1)
    spaces = {"observation_space": space, "action_space": space}
    clean = read(log, action=["x", "v"], next_observation=["x2", "v2"], **spaces)
    for following in ["v2", "x2"], ["next_x", "next_v"]:
        swapped = read(log, ["v", "x"], action=["v", "x"], next_observation=following, **spaces)
        assert_same(swapped, clean)
    fitted, batch = OffPAC(total_steps=50).fit(swapped), {key: log[[key]] for key in "xv"}
    assert_array_equal(fitted.predict(log)["x"], fitted.predict(batch)["x"])


def test_every_form_of_a_nested_member(log):
    space = Dict(OrderedDict(x=Box(-9, 9, (2,)), action=Discrete(2)))
    x = log[["x", "v"]].to_numpy()
    members = [{"action": a, "x": b} for a, b in zip(log.action, x)]
    table = pd.DataFrame({"action": log.action, "x[1]": log.v, "x[0]": log.x})
    expected = np.column_stack([x, 1 - log.action, log.action])
    for form in members, pd.Series(members), {"x": x, "action": log.action}, table:
        episodes = Episodes(form, log.action, log.reward, observation_space=space)
        assert_array_equal(episodes._log.batch.obs, expected)
    for frame, names in (log.assign(x=list(x)), ["action", "x"]), (log.assign(m=members), "m"):
        assert_array_equal(read(frame, names, observation_space=space)._log.batch.obs, expected)
    for form in (x, log.action), [x, log.action], list(zip(x, log.action)):
        episodes = Episodes(form, log.action, log.reward, observation_space=Tuple(space.values()))
        assert_array_equal(episodes._log.batch.obs, expected)
    with pytest.raises(ValueError, match=r"has the keys \['x'\]"):
        Episodes({"x": x}, log.action, log.reward, observation_space=space)


@either
@pytest.mark.parametrize("blank", [np.nan, None, " ", pd.NA])
def test_empty_rows_are_skipped(blank, reader, log):
    frame = log.astype(object).reindex([-1, *range(6), -2, *range(6, 12), -3])
    frame.loc[[-1, -2, -3]] = blank
    assert_same(reader(frame), read(log))
    assert_same(reader(through_csv(frame.to_csv(index=False), skipinitialspace=True)), read(log))
    for nothing in log[:0], frame[:1]:
        with pytest.raises(ValueError, match="The log has no rows"):
            reader(nothing)


@either
@pytest.mark.parametrize(
    "column, value, message",
    [
        ("action", "on", "'on'"),
        ("reward", "20,5", "'20,5'.*decimal="),
        ("reward", "1;2", "'1;2'.*sep="),
        ("reward", "#N/A", "'#N/A'"),
        ("reward", np.nan, "nan.*#N/A"),
        ("reward", np.inf, "inf"),
        ("reward", DAYS[0], "2024-01-30"),
        ("reward", [1, 2], r"\[1, 2\]"),
        ("truncated", "maybe", "True or False.*'maybe'"),
        ("probability", 50, "50"),
        ("step", np.inf, "inf"),
        ("episode", " ", "empty"),
    ],
)
def test_an_error_shows_the_value(column, value, message, reader, log):
    log = log.astype({column: object})
    log.at[5, column] = value
    with pytest.raises(ValueError, match=f"Column '{column}', row 5: .*{message}"):
        reader(log)


def test_an_error_finds_the_cell(log):
    with pytest.raises(ValueError, match=r"'v', row 1 \(position 4\).*not in Discrete.*-0.5"):
        space = Tuple([NUMBER, Discrete(2)])
        read(
            log.assign(v=log.v.where(log.index == 4, 0)).set_index("episode"),
            observation_space=space,
        )
    with pytest.raises(ValueError, match="'v2', row 7"):
        read(log.assign(v2=log.v.where(log.index != 7)), next_observation=["x", "v2"])
    with pytest.raises(ValueError, match="'observation', row 1.*shape"):
        Episodes([[0, 1], [2], [3, 4]], [0, 1, 0], [1, 2, 3])
    with pytest.raises(ValueError, match="'reward', row 1: the cell is empty"):
        Episodes([0, 1, 2], [0, 1, 0], np.ma.masked_equal([1, -999, 3], -999))


def test_a_file_that_was_read_with_other_options(log):
    for text, header in (
        (log.to_csv(index=False, sep=";", decimal=","), "episode;step;x"),
        (log.to_csv(index=False, sep="\t"), r"episode\\tstep"),
        ("Heater log\n" + log.to_csv(index=False), "Heater log"),
    ):
        with pytest.raises(ValueError, match=rf"'x' is not among \['{header}.*sep=, skiprows="):
            read(through_csv(text, on_bad_lines="skip"))
    with pytest.raises(TypeError, match="pandas.read_csv"):
        read("log.csv")


@pytest.mark.parametrize("name", ["x", "episode", "step", "terminated"])
def test_a_byte_order_mark_is_not_misread(name, log):
    data = shuffled(log).set_index(name).to_csv().encode("utf-8-sig")
    assert_same(read(pd.read_csv(io.BytesIO(data))), read(log))
    with pytest.raises(ValueError, match="encoding=|episode=|terminated=|episode and step columns"):
        read(pd.read_csv(io.BytesIO(data), encoding="latin-1"))


def minari_like(*extras):
    """An episode with the actions 0, 1, 0 for each of the ``extras``, which give more fields."""
    data = {"observations": np.arange(4.0)[:, None], "actions": np.array([0, 1, 0])}
    data |= {"rewards": np.ones(3), "terminations": np.zeros(3, bool)}
    parts = [SimpleNamespace(**data | extra) for extra in extras]
    return SimpleNamespace(
        observation_space=NUMBER, action_space=Discrete(2), iterate_episodes=lambda: parts
    )


MASKS = np.array([[1, 0], [0, 1], [1, 1], [0, 0]])


def test_minari_costs_and_masks_with_and_without_the_reset():
    with_reset = {"infos": {"cost": np.array([np.nan, 1, 2, 3]), "action_mask": MASKS}}
    without = {"infos": {"cost": np.array([4, 5, 6]), "action_mask": MASKS[:3]}}
    batch = Episodes.from_minari(minari_like(with_reset, without))._log.batch
    assert_array_equal(batch.costs, [1, 2, 3, 4, 5, 6])
    assert_array_equal(batch.masks, [*MASKS[:3]] * 2)


def test_minari_masks_among_the_observations():
    dataset = minari_like({"observations": {"action_mask": MASKS}, "infos": None})
    dataset.observation_space = Dict(action_mask=Box(0, 1, (2,)))
    assert_array_equal(Episodes.from_minari(dataset)._log.batch.masks, MASKS[:3])


@pytest.mark.parametrize(
    "infos, message",
    [
        ([{"action_mask": MASKS[:, ::-1]}], "masks.*row 0 of episode 0: it rules out the logged"),
        ([{"action_mask": MASKS}, {}], "masks.*Every episode"),
        ([{"cost": np.ones(2)}], "costs.*Every episode"),
        ([{"cost": np.array([1, np.nan, 1])}], "costs.*row 1 of episode 0"),
    ],
)
def test_minari_infos_that_do_not_fit_the_steps(infos, message):
    with pytest.warns(UserWarning, match=message):
        batch = Episodes.from_minari(minari_like(*({"infos": x} for x in infos)))._log.batch
    assert batch.costs is None and batch.masks is None


def test_minari_keeps_its_own_boundaries():
    def episode(i, terminations, reward=1.0):
        n = len(terminations)
        data = {"observations": np.arange(n + 1.0)[:, None], "actions": np.arange(n) % 2}
        data |= {"terminations": np.array(terminations), "truncations": np.zeros(n, bool)}
        return SimpleNamespace(id=i, rewards=np.full(n, reward), **data)

    parts = [episode(7, [0, 1, 1, 0]), episode(8, []), episode(9, [1, 1]), episode(3, [0])]
    dataset = SimpleNamespace(
        observation_space=NUMBER, action_space=Discrete(2), iterate_episodes=lambda: parts
    )
    episodes = Episodes.from_minari(dataset)
    assert list(episodes.lengths) == [4, 2, 1]
    assert list(np.flatnonzero(episodes._log.batch.terminated)) == [5]
    assert list(episodes._log.batch.final_obs[:, 0]) == [4, 2, 1]
    parts.append(episode(5, [0, 1], np.nan))
    with pytest.raises(ValueError, match="'reward', row 0 of episode 5"):
        Episodes.from_minari(dataset)


def test_categories_are_widened_once_or_refused():
    def one_hot(n):
        row = np.arange(n)[::-1]
        named = {"episode": row // 100, "step": row, "next_observation": row % 5000}
        return Episodes(row % 5000, row % 2, row, observation_space=Discrete(5000), **named)

    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"observations \(100,000 x 5,000\).*above the limit"):
            one_hot(100_000)
        size = one_hot(2000)._log.batch.obs.nbytes
        assert tracemalloc.get_traced_memory()[1] < 1.2 * size
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_arrays_need_no_pandas():
    code = """import sys; sys.modules["pandas"] = None; from sklpg import Episodes
import numpy as np; days = np.array(["2024-02-01", "2024-01-31"], "datetime64")
assert Episodes([0, 1], [0, 1], [1, 2], step=days).returns == [3]"""
    subprocess.run([sys.executable, "-c", code], check=True)
