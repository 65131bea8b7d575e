"""The Bayesian fit that teaches the network and gives the model its uncertainty. NumPy only."""
