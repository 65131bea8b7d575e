"""The ways to find a plan: one convex program, convex programs along a plan, or a tree search."""
