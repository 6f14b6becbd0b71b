"""Logs as the arguments of a filter, and its results as rows."""
