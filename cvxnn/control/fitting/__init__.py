"""Identifying dynamics from logs."""
