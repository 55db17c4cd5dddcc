"""Every name and argument that has been released still works."""

import json

import pytest
from everyone import short_fits
from released import FILE, interface

import sklpg
from sklpg import critics, features

pytestmark = short_fits

RELEASED, NOW = json.loads(FILE.read_text()), interface()


def split(arguments):
    """Those that can be passed by position, in order, and all of them."""
    positional = arguments.partition("* ")[0].split()
    return [x.rstrip("=") for x in positional if x[0] != "*"], set(arguments.split()) - {"*"}


@pytest.mark.parametrize("owner", sorted({".".join(path.split(".")[:2]) for path in RELEASED}))
def test_released_calls_still_bind(owner):
    for path in [path for path in RELEASED if f"{path}.".startswith(f"{owner}.")]:
        assert path in NOW
        if RELEASED[path] is not None:
            (old_order, old), (new_order, new) = split(RELEASED[path]), split(NOW[path])
            assert new_order[: len(old_order)] == old_order, path
            assert all(x in new or x + "=" in new for x in old), path
            assert all(x.endswith("=") or x[0] == "*" for x in new - old), path


@pytest.mark.parametrize("name, cls", sklpg.all_estimators())
def test_released_attributes_of_a_fitted_estimator(name, cls):
    fitted = cls(total_steps=800, max_episode_steps=3)
    fitted.fit("CartPole-v1" if name == "SARSA" else "Pendulum-v1")
    assert fitted.n_steps_ > fitted.n_iter_ > 0
    assert {"steps", "seconds", "mean_return", "validation_return"} <= set(fitted.history_)
    if "critic" in fitted.get_params():
        assert isinstance(fitted.critic_, critics.RidgeCritic)
        assert fitted.critic_.n_features_in_ == 3


@pytest.mark.parametrize(
    "step, names",
    [
        (features.RBFFeatures(3), "mean_ scale_ centers_ width_ n_features_in_"),
        (features.FourierFeatures(3), "frequencies_ phases_ n_features_in_"),
        (features.OnObservations(features.RBFFeatures(3)), "transformer_ n_features_in_"),
    ],
)
def test_released_attributes_of_a_fitted_transformer(step, names):
    assert set(names.split()) <= set(dir(step.fit("Pendulum-v1")))
