"""The estimator for each built-in simulator, and what was tuned for it, on seeds below 100."""

ENTRIES = {
    "CartPole-v1": ("NPG", {"step_size": 0.3, "batch_size": 1024, "n_envs": 128}),
    "Acrobot-v1": (
        "ARS",
        {"n_directions": 64, "n_best": 4, "radius": 2.0}
        | {"max_episode_steps": 100, "fit_intercept": False},
    ),
    "Pendulum-v1": (
        "NPG",
        {"features": "rbf", "batch_size": 1024, "step_size": 0.3, "gamma": 0.92, "gae_lambda": 0.7},
    ),
    "MountainCarContinuous-v0": (
        "ARS",
        {"n_directions": 32, "n_best": 1, "radius": 3.0, "max_episode_steps": 90},
    ),
    "MountainCar-v0": ("CMAES", {"population_size": 128, "radius": 2.0, "n_episodes": 2}),
}


def describe(name, settings):
    return f"`{name}({', '.join(f'{key}={value!r}' for key, value in settings.items())})`"
