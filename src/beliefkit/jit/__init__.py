"""Tracing of ordinary NumPy code, and code generation. Knows no filter."""
