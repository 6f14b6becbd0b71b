"""Models with finitely many states."""
