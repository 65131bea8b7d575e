"""Known experiments with input convex networks, on simulated data. Each module's `run` gives its findings."""
