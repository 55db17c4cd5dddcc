"""Trajectory optimisation on a simulator, for guided policy search."""
