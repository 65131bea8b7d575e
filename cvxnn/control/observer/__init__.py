"""The present state and the unmeasured loads, from the measurements so far."""

from cvxnn.control.observer.observer import Observer
from cvxnn.control.observer.plant import Noise

__all__ = ["Noise", "Observer"]
