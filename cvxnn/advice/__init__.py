"""From an optimum of the model to advice on the plant: margins, savings with intervals, and trials.

`Problem.advise` and `Problem.explore` find the optima, and the work here begins with those. NumPy only.
"""

from cvxnn.advice.saving import Advice, Saving
from cvxnn.advice.trial import Measurement, measure, schedule

__all__ = ["Advice", "Measurement", "Saving", "measure", "schedule"]
