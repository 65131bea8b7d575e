from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import cvxnn
from cvxnn.model import Kinds
from cvxnn.nn import PICNN

KINDS = Kinds(
    running={"q": (2, 9)}, switch="q", categories={"mode": ("dry", "wet"), "fuel": ("gas", "none", "oil")}
)


@pytest.fixture
def bare():
    network = PICNN(3, 4, (5,), generator=torch.Generator().manual_seed(0))
    network.context_network.weights[-1].data.normal_(generator=torch.Generator().manual_seed(1))
    return network.freeze(
        input_names=["q", "mode=dry", "mode=wet"], context_names=["fuel=gas", "fuel=none", "fuel=oil", "air"]
    )


def test_text_stands_for_its_columns_and_a_stopped_machine_gives_nothing(bare):
    model = replace(bare, kinds=KINDS)
    expected = bare.predict([[3, 0, 1], [0, 1, 0]], [[0, 1, 0, 5], [0, 0, 1, 6]]) * [1, 0]
    log = pd.DataFrame({"air": [5, 6], "Mode": [" WET", "dry"], "q": [3, 0], "fuel": ["none", "oil"]})
    forms = [
        (log, log),
        (log.astype({"fuel": "category"}).to_dict("series"), log.to_dict("list")),
        ([[3, "wet"], [0, "dry"]], log[["fuel", "air"]].to_numpy()),
        ([[3, 0, 1], [0, 1, 0]], log),
    ]
    for X, context in forms:
        np.testing.assert_array_equal(model.predict(X, context), expected)
    np.testing.assert_allclose(model.predict(log.iloc[0], {"fuel": "none", "air": 5}), expected[:1])
    u, c = torch.tensor([[3.0, 0, 1], [0, 1, 0]]), torch.tensor([[0.0, 1, 0, 5], [0, 0, 1, 6]])
    np.testing.assert_allclose(model.to_torch()(u, c).detach()[:, 0], expected)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"fuel": "coal", "air": 1}, "'fuel' holds 'coal', but the model knows only 'gas', 'none', 'oil'"),
        ({"fuel": None, "air": 1}, "'fuel' holds ''"),
        ({"air": 1}, "no column 'fuel'"),
        (None, "each of 'fuel', 'air'"),
        (["gas"], "needs 2 values a row"),
    ],
)
def test_a_wrong_category_is_named(bare, context, message):
    with pytest.raises(cvxnn.InputError, match=message):
        replace(bare, kinds=KINDS).predict({"q": 3, "mode": "dry"}, context)


def test_kinds_are_saved_and_fingerprinted(bare, tmp_path):
    model = replace(bare, kinds=KINDS)
    model.save(tmp_path / "model")
    loaded = cvxnn.load(tmp_path / "model")
    assert (loaded.kinds, loaded.fingerprint) == (KINDS, model.fingerprint)
    assert len({m.fingerprint for m in (bare, model, replace(bare, kinds=replace(KINDS, switch=None)))}) == 3


@pytest.mark.parametrize(
    "kinds",
    [
        {"integers": ["air"]},
        {"running": {"q": (-1, 2)}},
        {"running": {"q": 3}},
        {"running": {"q": (1, np.nan)}},
        {"switch": "q"},
        {"running": {"q": (1, 2)}, "off_with": {"q": "q"}},
        {"categories": {"mode": ("dry", "damp")}},
        {"categories": {"mode": ()}},
    ],
)
def test_kinds_that_do_not_fit_are_refused(bare, kinds):
    with pytest.raises(cvxnn.InputError):
        replace(bare, kinds=Kinds(**kinds))


def test_a_free_model_keeps_its_signs_in_torch_and_has_no_nonnegative_form():
    random = np.random.default_rng(0)
    A, W = [random.normal(size=(n, 2)) for n in (4, 3, 1)], [random.normal(size=s) for s in ((3, 4), (1, 3))]
    model = cvxnn.ConvexModel.from_weights(A, W, [np.ones(n) for n in (4, 3, 1)], curvature="free")
    rows, module = random.normal(size=(20, 2)), model.to_torch()
    np.testing.assert_allclose(module(torch.tensor(rows)).detach()[:, 0], model.predict(rows))
    assert module.freeze().fingerprint == model.fingerprint
    with pytest.raises(cvxnn.NotConvexError, match="free"):
        model.to_nonnegative()
