"""The point-based POMDP solver."""
