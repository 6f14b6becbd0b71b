"""Orbital motion, its sensors, and orbit determination."""
