"""Advice judged where it counts: on simulated plants that the model has seen only through a noisy log."""
