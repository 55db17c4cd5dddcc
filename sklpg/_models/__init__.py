"""Simulators that are learned from logs. They know nothing of who trains on them."""
