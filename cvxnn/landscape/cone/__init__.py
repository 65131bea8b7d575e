"""Least squares over a cone of weights: the checked bound, the solver that proposes it, and closed cells."""
