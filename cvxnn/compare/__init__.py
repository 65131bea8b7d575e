"""Exact methods beside gradient descent."""
