"""The predictive controller: from a goal and a state to a checked plan."""
