"""The pickle format, and the migrations from earlier ones.

A public object is saved as ``{"format": n, "public": ..., "private": ...}``. ``public`` holds its
parameters and documented attributes, whose names never change, and whatever a user's subclass has
added. ``private`` holds the rest under the keys below. A private object is a dict of such keys,
with its tag under ``TAG``. Spaces and generators are tagged dicts too; see ``_storage.py``.

In the tables, ``key=name`` says which attribute a key is kept in, if not in its namesake. So to
rename an attribute, change what follows the ``=``. A new key needs a default in its class. Any
other change needs a new ``FORMAT`` and a migration.
"""

from typing import Any

FORMAT = 2
TAG = "__sklpg__"

PUBLIC_CLASSES = {
    "estimator": "training=_training",
    "critic": "observations=_observations function=_function progress=_progress "
    "reward_range=_reward_range",
    "transformer": "observations=_observations fingerprint=_fingerprint unit=_unit "
    "n_features_out=_n_features_out",
    "episodes": "log=_log",
    "simulator": "learned=_learned",
    "dyna": "campaign=_campaign",
    "auto": "",
}
PRIVATE_CLASSES = {
    "training": "policy active best best_return rng fingerprints settings state history n_steps "
    "n_iter start_spread multiplier progress",
    "learner_state": "adam baseline critic had_signal hold penalty pool search "  # noise in actions
    "radius longest gradient_size gain delay kept kept_returns "  # noise in parameters
    "scenario_seed moments root witnesses effort evolution restarts "
    "value signal count phi_square chi_square mean_reward w h U",  # online rules
    "policy": "observations actions features mean std weights log_std passthrough frozen "
    "terms masked",
    "function_policy": "observations actions features mean std weights log_std passthrough frozen "
    "terms masked recipe",
    "terms": "memory source actions",
    "multiplier": "unit integral error mean_square",
    "observations": "space names unit",
    "actions": "space unit names centred",
    "log": "batch observations actions has_final_obs",
    "batch": "obs actions rewards t terminated ends final_obs log_prob costs masks",
    "evolution": "covariance path isotropic_path generation",
    "adam": "mean square count",
    "value_function": "basis weights",
    "value_basis": "indicators mean std frequencies",
    "baseline": "function limits",
    "regressor_critic": "regressor observations mean std",
    "learned": "terms dynamics starts visited good masks horizon reward_std",
    "table_model": "code keys obs paid terminated",
    "regression_model": "observations angles moves noise pays ends fence last_paid "
    "obs_range paid_range move_factor error",
    "regression": "basis weights members error effects regressor",
    "limits": "low high",
    "odds": "basis weights",
    "noise": "basis weights levels residuals",
    "basis": "mean factor pairs kinks frequencies phases",
    "campaign": "rng log whole trials n_steps history",
    "trial": "estimator episodes noise misled",
    "guides": "states actions gains roots",
    "paths": "states obs actions rewards alive",
}


def attributes(table: str) -> dict[str, str]:
    """From each key in a row of the tables to its attribute."""
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in table.split()}


def from_format_1(kind: str, base: str, saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 was the object's ``__dict__``, and an estimator's held all of a fit's state.

    ``base`` names the nearest of our classes. What else a user's subclass holds is its own.
    """
    old, private = dict(saved["attributes"]), {}

    def take(names: str) -> dict[str, Any]:
        return {key: old.pop(name) for key, name in attributes(names).items() if name in old}

    if kind == "episodes":
        log = take("observations=_observations actions=_actions has_final_obs=_has_final_obs")
        batch = old.pop("_batch") | take("log_prob=_log_prob")
        private = {"log": {TAG: "log", "batch": batch, **log}}
    elif kind != "estimator":
        private = take(
            "observations=_observations function=_function progress=_progress unit=_unit "
            "reward_range=_reward_range fingerprint=_fingerprint n_features_out=_n_features_out"
        )
    elif "_active" in old:
        if base == "BaseParameterSearch":
            state = take("radius=_radius longest=_longest")
        elif base == "BaseActionSearch":
            state = take("critic=critic_ had_signal=_has_had_signal")
        else:
            old.pop("_travel", None)
            state = old.pop("_memory", {}) | take("critic=_critic")
            state |= take(
                "adam=_adam baseline=_baseline critic=critic_ had_signal=_has_had_signal "
                "penalty=_penalty pool=_pool search=_search radius=_radius longest=_longest "
                "gradient_size=_gradient_size kept=_kept scenario_seed=_seed value=_value"
            )
        training = take(
            "policy=_policy active=_active rng=_rng fingerprints=_upstream history=_history "
            "n_steps=n_steps_ n_iter=n_iter_ progress=_progress"
        )
        if (checkpoints := old.pop("_checkpoints"))["best"]:
            training |= {key: checkpoints[key] for key in ("best", "best_return")}
        training["state"] = {TAG: "learner_state", **state}
        private = {"training": {TAG: "training", **training}}
    return {"format": 2, "public": old, "private": private}


MIGRATIONS = {1: from_format_1}
