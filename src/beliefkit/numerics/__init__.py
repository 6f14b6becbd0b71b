"""Stateless algebra."""
