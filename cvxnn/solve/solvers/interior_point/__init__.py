"""A primal-dual interior-point method whose Newton equations are banded along a chain of networks."""
