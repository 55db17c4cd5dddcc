"""The estimator that we enter for each task, and what was tuned for it, on seeds below 100."""

RBF = {"features": "rbf"}
STEADY = {"step_size": 0.08, "gamma": 0.995, "critic__alpha": 0.3, "total_steps": 1_000_000}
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
HEAVY = {
    "LunarLander-v3": ("NPG", STEADY | {"damping": 0.3}),
    "Swimmer-v5": (
        "ARS",
        {"n_directions": 4, "n_best": 2, "radius": 1.0, "adapt_radius": False}
        | {"max_episode_steps": 300},
    ),
    "Hopper-v5": ("NPG", STEADY | {"damping": 2.0, "batch_size": 2048, "gae_lambda": 0.9}),
}


def describe(name, settings):
    return f"`{name}({', '.join(f'{key}={value!r}' for key, value in settings.items())})`"
