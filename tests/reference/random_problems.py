"""Seeded random problems, degenerate ones included, for the agreement benchmark and the tests."""

import numpy as np

import cvxnn

QUIRKS = ("none", "flat", "dead", "duplicate", "integer", "fixed", "redundant", "offset")


def random_weights(rng, inputs, hidden, outputs=1, quirk="none"):
    """Weights of a network on about [-1, 1]^inputs whose least value tends to lie inside that box."""
    A, W, b = [], [], []
    for k, width in enumerate((*hidden, outputs)):
        last = k == len(hidden)
        A.append(rng.normal(size=(width, inputs)) / np.sqrt(inputs) * (0.05 if last else 0.3 if k else 1))
        b.append(rng.normal(size=width) * 0.3 - (0.3 if k else 0))
        if k:
            keep = rng.random((width, hidden[k - 1])) < 0.7
            W.append(rng.exponential(size=keep.shape) * keep * 2 / hidden[k - 1])
        if quirk == "flat":
            A[k] *= not last
            b[k] -= 0.7
        if quirk == "dead" and not last:
            b[k][rng.random(width) < 0.5] = -100
            A[k][rng.random(width) < 0.2] = 0
        if quirk == "duplicate" and not last:
            twins = rng.integers(0, max(1, width // 3), width)
            A[k], b[k] = A[k][twins], b[k][twins]
            W[k - 1 :] = [W[k - 1][twins]] if k else []
        if quirk == "integer":
            A[k] = (
                rng.integers(-1, 2, A[k].shape) * (rng.random(A[k].shape) < max(0.3, 1 / inputs)) * (not last)
            )
            b[k] = rng.integers(-1, 2, width) * rng.integers(0, 2)
            W[k - 1 :] = [(W[k - 1] > 2 / hidden[k - 1]) * 1.0] if k else []
    return A, W, b


def random_problem(seed, most_inputs=64, widest=64):
    """A model, the arguments of `Problem`, a linear cost, and the spread of the objective over the box."""
    rng = np.random.default_rng(seed)
    d = int(np.exp(rng.uniform(0, np.log(most_inputs + 1))))
    hidden = tuple(rng.integers(1, widest + 1, rng.integers(1, 5)))
    quirk = QUIRKS[seed % len(QUIRKS)]
    A, W, b = random_weights(rng, d, hidden, 2, quirk)

    units, size = (
        10 ** rng.uniform(-4, 6, d if rng.random() < 0.5 else 1) * np.ones(d),
        10 ** rng.uniform(-4, 6),
    )
    middle = units * rng.normal(size=d) * (1000 if quirk == "offset" else 0)
    A = [a / units for a in A]
    b = [bias - a @ middle for a, bias in zip(A, b, strict=True)]
    A[-1], W[-1], b[-1] = A[-1] * size, W[-1] * size, b[-1] * size
    model = cvxnn.ConvexModel.from_weights(A, W, b, leak=rng.choice([0, 0, 0.1]))

    reach = units * rng.choice([0.5, 1, 3])
    lower, upper = middle - reach, middle + reach
    inside = rng.uniform(lower, upper) if quirk != "integer" else middle
    if quirk == "fixed":
        fixed = rng.random(d) < 0.5
        lower[fixed] = upper[fixed] = inside[fixed]
    samples = model.predict(rng.uniform(middle - reach, middle + reach, (200, d)))
    spread = np.ptp(samples[:, 0]) or size

    options = {"bounds": (lower, upper), "objective": "y1"}
    if quirk == "redundant" or rng.random() < 0.3:
        G = rng.normal(size=(rng.integers(1, d + 3), d)) / units
        h = G @ inside + rng.exponential(size=len(G)) * rng.integers(0, 2, len(G))
        options["inequalities"] = (np.vstack((G, 3 * G)), np.r_[h, 3 * h]) if quirk == "redundant" else (G, h)
    if quirk == "redundant" or rng.random() < 0.2:
        E = rng.normal(size=(rng.integers(1, d // 3 + 2), d)) / units
        E = np.vstack((E, E.sum(axis=0))) if quirk == "redundant" else E
        options["equalities"] = E, E @ inside
    if rng.random() < 0.3:
        cap = model.predict(inside[None])[0, 1] + rng.uniform(0.001, 0.1) * (np.ptp(samples[:, 1]) or size)
        options["limits"] = [cvxnn.Limit("y2", at_most=cap)]
    if quirk != "offset" and rng.random() < 0.2:
        root = rng.normal(size=(rng.integers(1, d + 2), d)) / units
        quadratic = root.T @ root * spread / (10 * d * len(root))
        options["quadratic_cost"] = (
            quadratic if rng.random() < 0.5 else quadratic.diagonal() * rng.integers(0, 2, d)
        )
    priced = quirk not in ("flat", "integer") and rng.random() < 0.7
    return model, options, priced * rng.normal(size=d) / units * spread * 0.1 / np.sqrt(d), spread
