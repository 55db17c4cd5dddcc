"""What any earlier format saved still loads whole, predicts the same, and can go on."""

import lzma
import pickle
from inspect import isfunction
from pathlib import Path

import numpy as np
import pytest
from everyone import short_fits
from gymnasium.spaces import flatten
from gymnasium.vector.utils import batch_space
from numpy.testing import assert_allclose
from saved.write import call

from sklpg import Controller, all_estimators
from sklpg._format import FORMAT

pytestmark = short_fits

FILES = sorted(Path(__file__).parent.glob("*.pkl.xz"))
SAVED = {
    f"{path.name.partition('.')[0]}-{name}": entry
    for path in FILES
    for name, entry in pickle.loads(lzma.decompress(path.read_bytes())).items()
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_object(name):
    entry = SAVED[name]
    loaded = pickle.loads(entry["pickle"])
    results = call(loaded, entry["method"], entry["obs"]), entry["result"]
    if entry["task"] is None and entry["method"] == "predict":
        space = batch_space(loaded.action_space_, len(entry["obs"]))
        results = [flatten(space, result) for result in results]
    # The learned rewards of format 3 rounded off the kink of an absolute error.
    assert_allclose(*results, rtol=1e-4 if "absolute error" in name else 1e-6, atol=1e-6)
    loaded = loaded.policy if isinstance(loaded, Controller) else loaded
    assert loaded.get_params()
    if hasattr(loaded, "best_return_"):
        assert "Mean return" in str(loaded.report_)
    if entry["task"] and hasattr(loaded, "history_"):
        n_updates = len(loaded.history_["steps"])
        enough = max(2 * np.diff(loaded.history_["steps"], prepend=0).max(), 400)  # for an update
        loaded.set_params(warm_start=True, total_steps=min(loaded.total_steps, enough))
        task = entry["task"]() if isfunction(entry["task"]) else entry["task"]
        assert loaded.fit(task, callback=lambda _: True) is loaded
        assert len(loaded.history_["steps"]) > n_updates > 0


def test_every_estimator_is_saved_with_every_feature_map():
    assert {f"format_{n + 1}.pkl.xz" for n in range(FORMAT)} <= {path.name for path in FILES}
    for name, _ in all_estimators():
        for kind in "linear", "rbf", "fourier":
            assert any(f"-{name}-{kind}-" in key for key in SAVED)
