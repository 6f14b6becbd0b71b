"""Acting on a belief."""
