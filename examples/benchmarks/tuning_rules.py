"""How an engineer would tune a PID by rule: from a step test, or from a relay test.

Both run on the linearised plant, from rest, with its sensors' noise but with no loads or upsets.
That favours them. A cascade is tuned from the inside out, with a test for each loop.
"""

import numpy as np
from scipy.optimize import least_squares

STEP_SIZE = 0.3  # of a test, in the output that moves the measurement by about its typical step
N_LENGTHS = 3  # episode lengths of a relay test, of at most 300 steps each


def tested(rig, gains, depth, n_steps, rule):
    """Return the measurement of one loop, whose output is set by ``rule(y)``. Inner loops run."""
    (A, B, C), rng = rig.linear(), np.random.default_rng(rig.seed)
    loop, *inner = rig.policy.loops.cascades[0][depth:]
    x, integral, seen = np.zeros(len(A)), 0.0, []
    for _ in range(n_steps):
        obs = C @ x + rig.sensor_noise * rng.standard_normal(len(C))
        seen.append(loop.sign * obs[loop.column])
        output = rule(seen[-1])
        if inner:
            (kp, ti, _), error = gains[depth + 1], output - obs[inner[0].column]
            integral += kp / ti * error
            output = kp * error + integral
        x = A @ x + B[:, 0] * output
    return np.array(seen)


def size_of_test(rig, depth):
    """Return it with the sign that raises the measurement."""
    unit = rig.units[depth] if depth else rig.unit
    return STEP_SIZE * unit * rig.policy.gains[depth, 0]


def by_simc(rig):
    """Fit one lag and a dead time, and apply Skogestad's (2003) rule for a PI controller."""
    gains, n_steps = (
        np.tile([1.0, np.inf, 0.0], (len(rig.start), 1)),
        min(rig.fixed.max_episode_steps, 300),
    )
    for depth in reversed(range(len(gains))):
        size = size_of_test(rig, depth)
        y = tested(rig, gains, depth, n_steps, lambda y, size=size: size)
        # An operator stops a plant that runs away.
        y = y[
            : np.argmax(
                np.append(np.abs(y), np.inf) > 3 * (rig.units[depth] if depth else rig.unit)
            )
            + 1
        ]
        t, top = np.arange(len(y)), np.abs(y).max()

        def gaps(x, y=y, t=t, top=top):
            slope, lag, delay = np.exp(x)
            return slope * lag * -np.expm1(-(t - delay).clip(0) / lag) - y / top

        fits = (least_squares(gaps, np.log([0.1, 10, x]), bounds=(-12, 12)) for x in (0.5, 3, 10))
        slope, lag, delay = np.exp(min(fits, key=lambda x: x.cost).x)
        delay += (
            1  # half a step for sampling, and as much lest a loop without one get an endless gain
        )
        gains[depth, :2] = size / (top * slope * 2 * delay), min(lag, 8 * delay)
    return gains


def by_relay(rig):
    """Find the ultimate gain and period, and apply Ziegler and Nichols' (1942) rules."""
    gains, n_steps = (
        np.tile([1.0, np.inf, 0.0], (len(rig.start), 1)),
        N_LENGTHS * min(rig.fixed.max_episode_steps, 300),
    )
    for depth in reversed(range(len(gains))):
        size, sign = size_of_test(rig, depth), [1.0]
        band = 2 * rig.sensor_noise[rig.policy.loops.cascades[0][depth].column]

        def relay(y, size=size, sign=sign, band=band):
            sign.append(-np.sign(y) if abs(y) > band else sign[-1])
            return size * sign[-1]

        y = tested(rig, gains, depth, n_steps, relay)[n_steps // 3 :]
        period = 2 * len(y) / max(np.count_nonzero(np.diff(sign[-len(y) :])), 1)
        ultimate = 4 * size / (np.pi * 2**0.5 * y.std())
        is_pid = depth == 0  # an inner loop is a PI, as is usual
        gains[depth] = (
            (0.6 * ultimate, period / 2, period / 8)
            if is_pid
            else (0.45 * ultimate, period / 1.2, 0)
        )
    return gains
