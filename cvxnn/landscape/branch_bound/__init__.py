"""Growing the tree: the kernel, subtrees, passes, their scheduling, and checkpoints."""
