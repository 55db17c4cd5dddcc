"""Logged experience."""
