"""Input convex networks as torch modules."""
