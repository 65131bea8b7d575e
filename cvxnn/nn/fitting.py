"""From rows of data to a frozen model."""

from dataclasses import replace

import torch

from cvxnn.model import FitReport, Region
from cvxnn.nn import options
from cvxnn.nn.data import VALIDATION, read_rows, split
from cvxnn.nn.linear import linear_fit
from cvxnn.nn.losses import METRICS, OBJECTIVES, error, row_losses
from cvxnn.nn.networks import ICNN, PICNN
from cvxnn.nn.scaling import Scaling
from cvxnn.nn.training import train

F = dict(lr=0.02, wd=0.0, bs=128, steps=2000, ch=(32, 32))
LAST = {}


def fit(
    X,
    y,
    context=None,
    *,
    curvature="convex",
    hidden=(64, 64),
    seed=0,
    loss="squared",
    leak=0.0,
    monotone=None,
    input_names=None,
    context_names=None,
    output_names=None,
    steps=None,
    validation=VALIDATION,
    device="cpu",
    progress=None,
):
    """Fit an input convex network."""
    rows = read_rows(X, y, context, (input_names, context_names, output_names))
    held = split(rows, validation, seed)
    d, c, m = len(rows.input_names), len(rows.context_names), len(rows.output_names)
    scaling = Scaling.of(rows.points[~held])
    out = Scaling.identity(m) if loss == "logistic" else Scaling.of(rows.targets[~held])
    P, Y = scaling(rows.points), out(rows.targets)

    def tensors(mask):
        p = torch.tensor(P[mask], dtype=torch.float32)
        return (
            p[:, :d].contiguous(),
            p[:, d:].contiguous() if c else None,
            torch.tensor(Y[mask], dtype=torch.float32),
        )

    (U, C, T), (Uv, Cv, Tv) = tensors(~held), tensors(held)
    generator = torch.Generator().manual_seed(seed)
    words = {
        i: "increasing" if s > 0 else "decreasing"
        for i, s in enumerate(options.as_directions(monotone, rows.input_names))
        if s
    }
    settings = dict(curvature=curvature, leak=leak, monotone=words, generator=generator)
    network = (
        PICNN(d, c, hidden, m, context_hidden=F["ch"], **settings) if c else ICNN(d, hidden, m, **settings)
    )
    network.initialize(U[:4096], C[:4096] if c else None, generator)
    objective = OBJECTIVES[loss]
    LAST["h"] = train(
        network,
        lambda i: objective(
            network(U.index_select(0, i), C.index_select(0, i) if c else None), T.index_select(0, i)
        ),
        len(U),
        held_out_loss=lambda: objective(network(Uv, Cv), Tv),
        steps=steps or F["steps"],
        batch_size=F["bs"],
        learning_rate=F["lr"],
        weight_decay=F["wd"],
        seed=seed,
        progress=progress,
    )
    model = network.freeze(
        input_names=rows.input_names,
        context_names=rows.context_names,
        output_names=rows.output_names,
        input_scaling=scaling[:d],
        context_scaling=scaling[d:],
        output_scaling=out,
        link="logit" if loss == "logistic" else "identity",
    )
    losses = row_losses(
        loss, model.predict(rows.points[:, :d], rows.points[:, d:]).reshape(-1, m), rows.targets
    )
    line = linear_fit(P[~held], Y[~held], loss)
    linear = row_losses(loss, (P[held] @ line[:-1] + line[-1]) * out.spread + out.center, rows.targets[held])
    errors = [tuple(error(loss, part).tolist()) for part in (losses[held], linear, losses[~held])]
    report = FitReport(METRICS[loss], *errors, len(held), int(held.sum()), int((~rows.used).sum()))
    return replace(
        model, region=Region.around(rows.points), output_scale=rows.targets.std(axis=0), report=report
    )
