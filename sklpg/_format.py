"""The pickle format, and the migrations from earlier ones.

A public object is saved as ``{"format": n, "public": ..., "private": ...}``. ``public`` holds its
parameters and documented attributes, whose names never change, and whatever a user's subclass has
added. ``private`` holds the rest under the keys below. A private object is a dict of such keys,
with its tag under ``TAG``. Spaces and generators are tagged dicts too; see ``_storage.py``.

In the tables, ``key=name`` says which attribute a key is kept in, if not in its namesake. So to
rename an attribute, change what follows the ``=``. A new key needs a default in its class. Any
other change needs a new ``FORMAT`` and a migration.
"""

import math
from collections.abc import Container
from typing import Any

import numpy as np

FORMAT = 4
TAG = "__sklpg__"

PUBLIC_CLASSES = {
    "estimator": "training=_training",
    "critic": "observations=_observations function=_function progress=_progress "
    "reward_range=_reward_range",
    "transformer": "observations=_observations fingerprint=_fingerprint unit=_unit "
    "n_features_out=_n_features_out",
    "episodes": "log=_log",
    "simulator": "learned=_learned",
    "scheduled": "record=_record",
}
PRIVATE_CLASSES = {
    "training": "policy active best best_return best_is_start report rng fingerprints settings "
    "state history n_steps n_iter start_spread multiplier progress",
    "learner_state": "adam baseline critic had_signal hold penalty pool search "  # noise in actions
    "radius longest gradient_size gain delay kept kept_returns "  # noise in parameters
    "scenario_seed moments root witnesses effort evolution restarts tried judged_by scales "
    "is_guided directions restraint last_move "
    "value signal count phi_square chi_square mean_reward n_learned w h U "  # online rules
    "values",
    "policy": "observations actions features mean std weights log_std passthrough frozen "
    "terms masked correlation",
    "correlation": "matrix",
    "function_policy": "observations actions features mean std weights log_std passthrough frozen "
    "terms masked correlation recipe scales_to_the_start",
    "pid_policy": "observations actions features mean std weights log_std passthrough frozen "
    "terms masked correlation recipe",
    "terms": "memory source actions",
    "multiplier": "unit integral error mean_square",
    "observations": "space names unit",
    "actions": "space unit names centred",
    "log": "batch observations actions has_final_obs period",
    "batch": "obs actions rewards t terminated ends final_obs log_prob costs masks",
    "evolution": "covariance path isotropic_path generation",
    "adam": "mean square count",
    "value_function": "basis weights",
    "value_basis": "indicators mean std frequencies",
    "baseline": "function limits",
    "regressor_critic": "regressor observations mean std",
    "learned": "terms dynamics starts visited good masks horizon reward_std gain_from_the_past "
    "n_steps networks_tried_at contested_at",
    "table_model": "code keys obs paid terminated",
    "regression_model": "observations angles moves noise pays ends fence last_paid "
    "obs_range paid_range move_factor error clocks costs",
    "costs": "n_present is_costly size least",
    "clocks": "columns readings successors",
    "regression": "basis weights members error effects regressor",
    "narx": "memory members rest tracks error dead_time structure firsts nominal n_disturbed "
    "gain_from_the_past is_a_replay standing",
    "structure": "given relevant tracked angles products fewest_lags is_robust",
    "products": "columns centre scale bounds indices frame",
    "frame": "angle period axes turning",
    "networks": "members error",
    "payoffs": "network n_observed top unit lowest",
    "network": "weights x_mean x_std y_mean y_std",
    "reward": "columns weights prices levels_off top unit is_exact",
    "limits": "low high",
    "odds": "basis weights columns",
    "noise": "basis weights levels residuals",
    "basis": "mean factor pairs kinks frequencies phases",
    "record": "rng log results contenders controller asked entries model n_modelled report history "
    "n_steps time_limit n_attempts actuator_ranges unmended radius refused set_aside",
    "entry": "n_steps since_gain n_misses best_return n_stalls level first_level error "
    "learner losses waits",
    "candidate": "policy origin start complexity from_a_model results n_choosing attempt forecast "
    "diverges settles",
    "results": "seeds returns costs lengths whole terminated last_rewards checksums starts",
    "forecast": "mean cost error radius length spread",
    "report": "mean_return interval n_episodes target findings tracked short_budget",
    "finding": "code message",
    "guides": "states actions gains roots",
    "paths": "states obs actions rewards alive",
}

# Parameters that a `Memory` has not always had, with the values that make it act as it did.
EARLIER_MEMORY = {"smoothing": 0.0, "anti_windup": False, "initial_action": 0.0}

# Parameters that had no effect, and that these classes no longer take.
REMOVED_PARAMETERS = {"CMAES": ("use_ranks", "adapt_radius"), "PEGASUS": ("use_ranks",)}

_NOTES_OF_FORMAT_3 = {
    "record": "tried",
    "entry": "losses waits",
    "candidate": "n_sums",
    "forecast": "settled",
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


def from_format_2(kind: str, base: str, saved: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had no reports. Dyna kept a campaign, and AutoPolicy only its fitted attributes."""
    public, private = dict(saved["public"]), dict(saved["private"])
    if training := private.get("training"):
        report = {TAG: "report", "mean_return": training.get("best_return", math.nan)}
        private["training"] = training | {"report": report}
    if base == "REINFORCE" and public.get("published") and public.get("step_size") == 0.1:
        public["step_size"] = "auto"  # the default was Adam's rate, and would now scale a gradient
    if base == "AutoPolicy":
        public |= {"policy": None, "warm_start": False}
    if kind == "scheduled" and (private or "best_estimator_" in public):
        private = {"record": _record_of(public, private.get("campaign", {}))}
    return {"format": 3, "public": public, "private": private}


def _record_of(public: dict[str, Any], campaign: dict[str, Any]) -> dict[str, Any]:
    """It takes the fitted attributes out of ``public``."""
    history = public.pop("history_", campaign.get("history", {}))
    blank = [math.nan] * len(history.get("steps", []))
    columns = "steps", "seconds", "mean_return", "expected_return", "best_return"
    board = public.pop(
        "leaderboard_", {"candidate": ["the saved fit"], "steps": [0], "return": [0]}
    )
    best = public.pop("best_estimator_", None) or public.pop("estimator_", None)
    leader = {TAG: "candidate", "policy": best, "origin": board["candidate"][0]}
    rng = {TAG: "rng", "state": np.random.default_rng(0).bit_generator.state}
    record = {
        TAG: "record",
        "rng": campaign.get("rng", rng),
        "contenders": [] if best is None else [leader],
        "entries": {
            name: {TAG: "entry", "n_steps": int(steps), "best_return": float(mean)}
            for name, steps, mean in zip(board["candidate"], board["steps"], board["return"])
        },
        "model": public.pop("simulator_", None),
        "report": {TAG: "report", "mean_return": public.pop("best_return_", math.nan)},
        "history": {name: np.array(history.get(name, blank)).tolist() for name in columns},
        "n_steps": public.pop("n_steps_", campaign.get("n_steps", 0)),
    }
    if log := campaign.get("log"):
        batch, whole = log["batch"], np.array(campaign["whole"], bool)
        last = np.flatnonzero(batch["ends"])
        first = np.append(0, last[:-1] + 1)
        record["log"] = log
        record["results"] = {
            TAG: "results",
            "seeds": np.full(len(last), -1),
            "returns": np.add.reduceat(batch["rewards"], first),
            "lengths": last - first + 1,
            "whole": whole,
            "terminated": batch["terminated"][last],
            "last_rewards": batch["rewards"][last],
            "starts": np.empty((len(last), 0)),
        } | dict.fromkeys(("costs", "checksums"), np.zeros(len(last)))
    return record


def from_format_3(kind: str, base: str, saved: dict[str, Any]) -> dict[str, Any]:
    """Format 3 had a linear model and a distance, which are special cases of today's."""
    private = saved["private"]
    if learned := private.get("learned"):
        upgrades = {"linear": _narx_of, "distance": _reward_of}
        dynamics = {
            key: upgrades[x[TAG]](x) if isinstance(x, dict) and x.get(TAG) in upgrades else x
            for key, x in learned["dynamics"].items()
        }
        private = private | {"learned": learned | {"dynamics": dynamics}}
    return saved | {"format": 4, "private": _without_old_notes(private)}


def _without_old_notes(value: Any) -> Any:
    """Drop what a campaign had noted for rules that are gone. Its episodes and policies stay."""
    if type(value) is list:
        return list(map(_without_old_notes, value))
    if type(value) is not dict:
        return value
    gone = _NOTES_OF_FORMAT_3.get(value.get(TAG, ""), "").split()
    kept = {key: _without_old_notes(x) for key, x in value.items() if key not in gone}
    if value.get(TAG) == "candidate":
        kept["from_a_model"] = str(value.get("origin")).startswith("Dyna(")
    return kept


def _narx_of(linear: dict[str, Any]) -> dict[str, Any]:
    """It kept the effect that the action at rest had on each first step, and not that action."""
    openings, members, memory = linear["openings"], linear["members"], linear["memory"]
    narx = {key: x for key, x in linear.items() if key != "openings"} | {TAG: "narx"}
    d, n_lags = members.shape[2], len(openings) - 1
    m = (members.shape[1] - 1 - d * (1 + memory.n_observations)) // (1 + memory.n_actions)
    fitted = members if linear.get("nominal") is None else linear["nominal"]
    first = d * (1 + memory.n_observations) + m
    past = fitted.mean(axis=0)[first : first + n_lags * m].reshape(n_lags, m, d)
    effects = past[::-1].cumsum(axis=0)[::-1].swapaxes(1, 2).reshape(-1, m)
    rest = np.linalg.lstsq(effects, openings[:-1].ravel(), rcond=None)[0]
    products = {TAG: "products", "columns": np.empty(0, int), "indices": np.empty((0, 3), int)}
    products |= {"centre": np.empty(0), "scale": np.empty(0), "bounds": np.empty((2, 0))}
    structure = {TAG: "structure", "given": np.zeros(d, bool), "relevant": np.ones(d, bool)}
    structure |= {"tracked": [], "angles": np.empty((2, 0), int), "products": products}
    return narx | {"rest": rest, "structure": structure | {"fewest_lags": (0, 0)}}


def _reward_of(distance: dict[str, Any]) -> dict[str, Any]:
    """Its errors had one price, on their size or on their square. There are 15 shapes to price."""
    reward: dict[str, Any] = distance | {TAG: "reward"}
    power, bend = reward.pop("power"), reward.pop("bend")
    prices = np.zeros((reward["weights"].shape[1], 15))
    prices[:, power] = bend or 1.0
    return reward | {
        "prices": prices,
        "levels_off": bool(bend),
        "unit": reward["unit"] / (bend or 1),
    }


def with_current_parameters(
    base: str, public: dict[str, Any], accepted: Container[str]
) -> dict[str, Any]:
    """Drop the parameters that have gone, and fill in those whose default would change the rule.

    ``accepted`` are the arguments of the constructor, which in a user's subclass may be any.
    """
    removed = [name for name in REMOVED_PARAMETERS.get(base, ()) if name not in accepted]
    public = {name: x for name, x in public.items() if name not in removed}
    if base == "NPG":  # it had only the batch form, which "auto" is unless published
        public.setdefault("form", "batch" if public.get("published") else "auto")
    return public


MIGRATIONS = {1: from_format_1, 2: from_format_2, 3: from_format_3}
