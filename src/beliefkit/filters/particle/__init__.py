"""The particle filter and its stages."""
