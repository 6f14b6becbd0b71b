"""POMDP and policy files."""
