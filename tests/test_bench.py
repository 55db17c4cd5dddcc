"""The bench's runner, and its generator of process loops."""

import json

import bench
import numpy as np
import pytest
import suites
from common import read
from generated import Plant
from gymnasium.utils.env_checker import check_env
from loop_references import pid, returns_of, textbook_settings, tuned_settings
from loops import Process, ProcessEnv
from named_estimators import PlainPlant, plants_in_full_view
from plants import Dosing, Levitator
from task import Reference, Task

from sklpg import evaluate


def test_a_run_resumes_and_an_exception_is_a_row(tmp_path, monkeypatch, capsys):
    def broken():
        raise RuntimeError("The plant is missing.")

    def task(name, make_env):
        reference = Reference(best=-1.0, nothing=-9.0, threshold=-2.0)
        return Task(name, make_env, 30, lambda _: np.array([-1.0, -2.0]), lambda: reference, {})

    tasks = [task("broken", broken), task("dosing", lambda: Dosing().as_env())]
    monkeypatch.setitem(suites.SUITES, "tiny", lambda: tasks)
    path = tmp_path / "fits.jsonl"
    command = ["run", str(path), "tiny", "--jobs", "1"]
    bench.main([*command, "--first", "1"])
    path.write_text(path.read_text() + '{"suite": "tiny", "task": "dos')
    bench.main(command)
    bench.main(command)
    failed, fitted = read(path)
    assert failed["error"] == "RuntimeError: The plant is missing." and not failed["solved"]
    assert (fitted["mean"], fitted["shortfall"], fitted["solved"]) == (-1.5, 0.5, True)
    assert 0 < fitted["env_seconds"] < fitted["seconds"] and 0 < fitted["steps"] <= 30
    bench.main([*command, "--retry"])
    assert [row["task"] for row in read(path)] == ["broken", "dosing", "broken"]
    bench.main(["show", str(path)])
    assert "tiny: 2 fits, solved 1/2" in capsys.readouterr().out


@pytest.mark.parametrize(
    "shortfalls, verdict, worse",
    [
        ([0.0] * 19 + [1e30], "better", "plant-19 (-2.00, solved less often)"),
        ([0.85, 0.95] * 10, "within noise", "none"),
        ([0.95, 0.99] * 10, "worse", "none"),
    ],
)
def test_two_runs_are_compared_in_pairs(tmp_path, capsys, shortfalls, verdict, worse):
    def written(name, shortfalls, seconds):
        shared = {"suite": "tiny", "budget": 10, "seed": 0, "seconds": seconds}
        rows = [
            shared | {"task": f"plant-{i}", "mean": -x, "shortfall": x, "solved": x <= 1}
            for i, x in enumerate(shortfalls)
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return str(tmp_path / name)

    bench.main(["compare", written("a", [0.9] * 21, 8.0), written("b", shortfalls, 2.0)])
    said = capsys.readouterr().out
    assert "20 pairs" in said and "(A/B 4.00)" in said and "only one of the runs" in said
    assert f"): {verdict}\n  Got worse: {worse}\n" in said


def test_a_small_plant_is_measured_on_the_episodes_of_its_reference():
    task = suites.small_plant(Levitator)
    assert task.returns(Levitator().reference).mean() == pytest.approx(task.reference().best)


@pytest.mark.parametrize("seed", [7, 11, 16, 19, 24, 36])
def test_the_three_forms_of_a_process_agree(seed):
    """The PID drives the environment by its observations, and the simulator repeats its actions."""
    process, env = Process(seed), ProcessEnv(seed)
    scenarios, m = process.scenarios(np.random.default_rng(5), 1), process.n_loops
    readings = scenarios.readings
    for settings in textbook_settings(process), None:  # Doing nothing makes some of them fail.

        def new_law(settings=settings):
            return (lambda t, y: 0 * y) if settings is None else pid(process, settings, readings)

        law, obs, ends, total, seen, taken = new_law(), env.reset(seed=5)[0], [], 0.0, [], []
        while not any(ends):
            t, inner = len(taken), (obs[:, None] - process.offsets) / process.units
            inner = inner[np.argsort(process.order)]
            np.testing.assert_allclose(inner[m : 2 * m], scenarios.goals[t], atol=1e-9)
            inputs = law(t, inner[:m] - readings[t, :m])[:, 0]
            seen.append(obs)
            taken.append(process.action_offset + process.action_unit * inputs)
            obs, reward, *ends, _ = env.step(taken[-1])
            total += reward
        returns, failed = returns_of(process, new_law(), scenarios)
        assert total == pytest.approx(returns[0])
        assert ends == [failed[0], len(taken) == process.horizon]

        def replay(obs, steps=zip(seen, taken)):  # noqa: B008
            expected, action = next(steps)
            np.testing.assert_allclose(obs, expected, atol=1e-9)
            return action

        replayed = evaluate(replay, process.on_scenarios(scenarios), n_episodes=1)
        assert replayed.mean == pytest.approx(total)


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_a_process_is_a_plain_environment_whose_set_point_moves():
    env = ProcessEnv(0)
    check_env(env, skip_render_check=True)
    assert env.spec is None
    for process in map(Process, range(30)):
        goals = process.scenarios(np.random.default_rng(0), 2).goals
        assert 100 <= process.horizon <= 3000 and np.ptp(goals[:, 0], axis=0).all()


def test_the_tuned_pid_holds_an_unstable_process_that_fails_by_itself():
    process = Process(61)
    scenarios = process.fixed_scenarios()
    law = pid(process, tuned_settings(process), scenarios.readings)
    returns, failed = returns_of(process, law, scenarios)
    nothing, fell = returns_of(process, lambda t, measured: 0 * measured, scenarios)
    assert not failed.any() and fell.mean() > 0.9 and nothing.mean() < 10 * returns.mean() < 0


def test_a_plain_plant_follows_the_equations_of_its_simulator():
    for plant in map(Plant, plants_in_full_view(0, 20)):
        env, rng = PlainPlant(plant), np.random.default_rng(1)
        env.reset(seed=1)
        states = plant.start(rng.standard_normal((1, plant.n_initial_noise)))
        plant.action_space.seed(0)
        for t in range(plant.horizon):
            action, noise = plant.action_space.sample(), rng.standard_normal(plant.n_step_noise)
            states, rewards, failed = plant.step(states, np.array([action]), noise[None])
            obs, reward, terminated, truncated, _ = env.step(action)
            assert np.allclose([*obs, reward], [*plant.observe(states)[0], *rewards])
            assert (terminated, truncated) == (failed[0], t == plant.horizon - 1)
