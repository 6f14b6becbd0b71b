"""The exact filter over finitely many states."""
