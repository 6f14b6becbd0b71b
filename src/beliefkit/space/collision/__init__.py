"""Collision probability."""
