"""Good networks without proof: local descent, and a few samples that stand for many."""
