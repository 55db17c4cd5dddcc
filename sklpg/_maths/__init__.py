"""Pure array functions."""

from .linalg import conjugate_gradients, damped_solver, ridge, ridge_solver, single_precision_dot
from .moments import confidence_radius, mean_and_std, reciprocal, whiten
from .returns import generalized_advantages, leave_one_out_mean, standardize, successors, sum_ahead
from .steps import Adam, backtrack, kl_step
