"""The estimator for each built-in simulator, and what was tuned for it, on seeds below 100."""

RBF = {"features": "rbf"}
ENTRIES = {
    "CartPole-v1": ("NPG", {}),
    "Acrobot-v1": ("NPG", {"damping": 1.0}),
    "Pendulum-v1": (
        "NPG",
        RBF | {"batch_size": 1024, "step_size": 0.1, "gamma": 0.95, "gae_lambda": 0.8},
    ),
    "MountainCarContinuous-v0": (
        "ARS",
        {"n_directions": 8, "n_best": 1, "radius": 3.0, "max_episode_steps": 150},
    ),
    "MountainCar-v0": ("ARS", RBF | {"n_directions": 6, "n_best": 3, "radius": 1.0}),
}


def describe(name, settings):
    return f"`{name}({', '.join(f'{key}={value!r}' for key, value in settings.items())})`"
