"""Every public feature, timed for docs/timings.md: python -m benchmarks.timings."""
