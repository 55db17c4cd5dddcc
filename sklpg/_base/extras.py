"""What an estimator's parameters ask of a task beside its steps: memory, costs and masks."""

from typing import Any

from .._experience import Extras, MaskSamples
from .._logs.episodes import as_log
from .._policies import is_pid
from .._policies.memory import as_memory
from .._predictor import masking_of, training_of
from .._utils import one_thread
from .start import obeys_masks


def learn_masks(estimator: Any, samples: MaskSamples) -> None:
    """With ``mask_actions="auto"``, teach the fitted policy to avoid forbidden actions itself."""
    if masking_of(estimator) != "auto":
        return
    training = training_of(estimator)
    with one_thread():
        # The last iterate learns them too, since a warm start may not meet the same states again.
        training.policy = samples.teach(training.policy)
        training.active = samples.teach(training.active)
    training.best = training.best and training.active


def masks_to_apply(estimator: Any, env: Any = None) -> Any:
    """What ``mask_actions`` asks of ``env``. Logs of a controller that broke them have none."""
    if (setting := vars(estimator).get("mask_actions")) != "auto":  # as in `masking_of`
        return "required" if setting else None
    if log := as_log(env):
        return "required" if obeys_masks(log) else None
    return "auto"


def extras_of(estimator: Any, env: Any = None, resumed_terms: Any = None) -> Extras:
    memory: Any = as_memory(estimator.memory)
    check_memory_of(estimator)
    if resumed_terms and estimator.memory == "pid":  # what was saved without it goes on without it
        memory.anti_windup = resumed_terms.memory.anti_windup
    costs: Any = None if estimator.cost_limit is None else "required"
    return Extras(memory, costs, masks_to_apply(estimator, env))


def check_memory_of(estimator: Any) -> None:
    if is_pid(estimator.policy) and estimator.memory is not None:
        raise ValueError("A PID keeps its own integral and derivative, so leave memory at None.")
