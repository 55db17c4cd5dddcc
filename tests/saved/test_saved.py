"""What any earlier format saved still loads whole, predicts the same, and can go on."""

import lzma
import pickle
from pathlib import Path

import pytest
from gymnasium.spaces import flatten
from gymnasium.vector.utils import batch_space
from numpy.testing import assert_allclose

from sklpg import all_estimators
from sklpg._storage import FORMAT

SAVED = {
    f"{number}-{name}": entry
    for number in range(1, FORMAT + 1)
    for name, entry in pickle.loads(
        lzma.decompress(Path(__file__).with_name(f"format_{number}.pkl.xz").read_bytes())
    ).items()
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_object(name):
    entry = SAVED[name]
    loaded = pickle.loads(entry["pickle"])
    results = getattr(loaded, entry["method"])(entry["obs"]), entry["result"]
    if entry["task"] is None:
        space = batch_space(loaded.action_space_, len(entry["obs"]))
        results = [flatten(space, result) for result in results]
    assert_allclose(*results, rtol=1e-6, atol=1e-6)
    assert loaded.get_params()
    if entry["task"] and hasattr(loaded, "history_"):
        n_updates = len(loaded.history_["steps"])
        assert loaded.set_params(warm_start=True).fit(entry["task"]).n_iter_ > n_updates > 0


def test_every_estimator_is_saved_with_every_feature_map():
    for name, _ in all_estimators():
        for kind in "linear", "rbf", "fourier":
            assert any(f"-{name}-{kind}-" in key for key in SAVED)
