"""Turning a NumPy function into a program by running it on symbols."""
