"""Why an operation cannot be imported, in the same words for every kind of source."""

_REASONS = {
    "tanh sigmoid logistic softsign gelu silu swish mish selu hardswish sin cos": (
        "It bends both ways, so it is neither piecewise linear nor convex."
    ),
    "softmax": "It is neither piecewise linear nor convex. Leave it out, and solve for the classes' scores.",
    "erf atan": "It bends both ways. A formula that holds it may be convex, but no step-by-step proof shows "
    "that.",
    "softplus elu celu": "It is smooth, and such units are read only from torch modules.",
    "exp logsumexp logaddexp cosh norm reducel2": "It is convex, but not among the units that can be solved.",
    "log log1p sqrt logsoftmax": "It is concave, but not among the units that can be solved.",
    "sign sgn round floor ceil gt lt ge le eq ne greater less": "It jumps, and a model must be continuous.",
    "div truediv reciprocal": "Only a division by a constant is linear.",
}


def reason(operation: str) -> str:
    """A sentence that is true of the operation."""
    name = operation.lower().replace("_", "")
    found = (words for names, words in _REASONS.items() if name in names.split())
    return next(found, "It is not among the operations that are read.")
