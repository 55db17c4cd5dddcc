"""Dyna and AutoPolicy: one record, one strategy, and the proposers that it gives turns to."""
