"""Why an operation cannot be imported, in the same words for every kind of source."""

_WAVES = (
    "tanh sigmoid logistic softsign gelu silu swish mish selu hardswish erf sin cos atan softmax logsoftmax"
)
_CONVEX = "softplus square pow exp elu celu logsumexp logaddexp norm vectornorm cosh"
_CONCAVE = "log log1p sqrt logsigmoid"


def reason(operation: str) -> str:
    """What is true of the operation, as a sentence with a space before it; nothing for an unknown one."""
    name = operation.lower().replace("_", "")
    if name in _WAVES.split():
        return " It is curved and bends both ways, so it is neither piecewise linear nor convex."
    if name in (*_CONVEX.split(), *_CONCAVE.split()):
        return " It may well be convex or concave, but it is not piecewise linear."
    return ""


PIECEWISE_LINEAR = "Only linear layers, sums, ReLU, leaky ReLU, abs, max and min can be solved exactly."
RETRAIN = "Replace it, and train again."
