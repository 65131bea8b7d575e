"""What regressions say of a log before any model is fitted."""
