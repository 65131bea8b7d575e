"""Branch and bound, for programs with integers or with weights of any sign."""
