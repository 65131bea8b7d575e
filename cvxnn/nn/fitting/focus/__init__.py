"""Making a network accurate near its optima, with Bayesian fits as its teachers."""
