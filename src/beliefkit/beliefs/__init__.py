"""Beliefs: immutable probability distributions over states."""
