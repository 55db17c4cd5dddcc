"""Simulators that are learned from logs, and training on them."""
