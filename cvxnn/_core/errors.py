"""The package's exceptions. Every message names the cause and a remedy."""


class CvxnnError(Exception):
    """Base of every error that cvxnn raises on purpose."""


class InputError(CvxnnError, ValueError):
    """An argument or a file cannot be used as given."""


class NotConvexError(InputError):
    """The request breaks a rule of convexity, so it has no exact solution by a convex program."""


class NoSolutionError(CvxnnError, RuntimeError):
    """An answer was asked for where there is none: an infeasible problem, or a failed iteration."""
