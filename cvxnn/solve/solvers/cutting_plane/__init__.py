"""Kelley's cutting planes in the space of the inputs."""
