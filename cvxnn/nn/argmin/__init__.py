"""The argmin layer: gradients through the optimum."""
