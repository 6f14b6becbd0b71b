"""Fitting and checking a model."""
