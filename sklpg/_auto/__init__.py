"""Dyna and AutoPolicy: one record, one scheduler, and the proposers that it gives turns to."""
