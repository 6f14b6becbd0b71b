"""Recurrent agents."""
