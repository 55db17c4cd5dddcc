"""Warnings about parameters that are set, and have no effect with the others given."""

from dataclasses import fields
from typing import Any

from .._declared import DECLARED, differ, part_of
from .._utils import warn
from .learner import Forms, Learner, Parameter

_FOR_ENVIRONMENTS = "n_envs", "n_jobs", "use_simulator"


def first_settings(learner: Learner) -> dict[str, Any]:
    """The parameters that only set up a fit, and that a warm start cannot change."""
    names = [x.name for x in learner.declared(Parameter) if x.first_only]
    settings = {x: getattr(learner.estimator, x) for x in ["random_state", *names]}
    return {name: x for name, x in settings.items() if isinstance(x, int | float | str | None)}


def warn_of_unused(learner: Learner, shared: type) -> None:
    """``shared`` is the base whose parameters the loop itself reads."""
    estimator, experience = learner.estimator, learner.experience
    ours: Any = next(cls for cls in type(estimator).__mro__ if cls in DECLARED)
    forms: Any = vars(ours).get("_learner")
    chooser = getattr(forms, "parameter", "")
    read = {chooser, *(x.name for x in (*fields(shared), *learner.declared(Parameter)))}
    form = _form_in_use(learner, forms) if chooser else "in this method"
    reasons = {x.name: form for x in fields(ours) if x.name not in read} | learner.unused()
    # Dyna and AutoPolicy seed the default critic, which turns its name into an object.
    if "critic" in reasons and not differ(part_of(ours(), "critic"), part_of(estimator, "critic")):
        del reasons["critic"]
    if estimator.policy is not None:
        reasons |= dict.fromkeys(("features", "initial_policy", "fit_intercept"), "with policy=")
    if experience.log:
        reasons |= dict.fromkeys(_FOR_ENVIRONMENTS, "on logs")
    elif (estimator.max_episode_steps or 0) > experience.horizon:
        reasons["max_episode_steps"] = f"above the environment's own limit of {experience.horizon}"

    found = {}
    for name, reason in reasons.items():
        *path, last = name.split("__")
        owner = getattr(estimator, path[0]) if path else estimator
        if hasattr(owner, last) and differ(getattr(owner, last), _default(owner, last)):
            found[name] = reason
    for name, first in learner.training.settings.items():
        if differ(getattr(estimator, name), first):
            found.setdefault(name, "in a warm start")
    for name, reason in found.items():
        warn(f"{type(estimator).__name__}: {name} has no effect {reason}.")


def _form_in_use(learner: Learner, forms: Forms) -> str:
    """Name the form itself, since ``"auto"`` would not tell the user which one it is."""
    given = getattr(learner.estimator, forms.parameter)
    name = next((name for name, cls in forms.learners.items() if cls is type(learner)), given)
    is_selected = given == "auto" and learner.published
    return f"with {forms.parameter}={name!r}" + ", which published=True selects" * bool(is_selected)


def _default(owner: Any, name: str) -> Any:
    return next(field.default for field in fields(owner) if field.name == name)
