"""Compiling, keeping and calling kernels."""
