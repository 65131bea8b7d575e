"""Plumbing that every job shares: errors, the result, checks on arrays, files, threads and progress."""
