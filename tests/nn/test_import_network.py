import json
import subprocess
import sys
import warnings

import cvxpy as cp
import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from skl2onnx import to_onnx
from sklearn import preprocessing as scale
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn import functional as F

import cvxnn
from cvxnn.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NAMES = ["x", "y", "pressure"]
TABLE = pd.DataFrame(np.random.default_rng(0).normal([0, 5, 1e5], [1e-3, 2, 30], (60, 3)), columns=NAMES)
COST = 1e4 + 1e3 * TABLE.x + np.sin(TABLE.y)


def mlp(kind=MLPRegressor, **options):
    return kind(hidden_layer_sizes=(7, 5), max_iter=3, random_state=0, **options)


def rescaled(regressor):
    return TransformedTargetRegressor(regressor, transformer=scale.StandardScaler())


ESTIMATORS = {
    "bare": mlp,
    "linear": lambda: mlp(activation="identity"),
    "passed through": lambda: make_pipeline("passthrough", mlp()),
    "scaled": lambda: make_pipeline(scale.StandardScaler(), mlp()),
    "scaled target": lambda: rescaled(make_pipeline(scale.MinMaxScaler(), "passthrough", mlp())),
    "many steps": lambda: make_pipeline(
        SimpleImputer(),
        scale.RobustScaler(),
        PCA(whiten=True),
        SelectKBest(f_regression, k=2),
        rescaled(mlp()),
    ),
    "by column": lambda: make_pipeline(
        make_column_transformer((scale.MaxAbsScaler(), ["pressure", "x"]), remainder="passthrough"), mlp()
    ).set_output(transform="pandas"),
    "searched": lambda: GridSearchCV(make_pipeline(scale.StandardScaler(), mlp()), {}, cv=2),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_regressors_agree_with_scikit_learn(name):
    estimator = ESTIMATORS[name]().fit(TABLE, COST)
    model = cvxnn.import_network(estimator)
    assert (model.input_names, model.output_names) == (tuple(NAMES), ("y_output",))
    assert model.curvature == (("convex",) if name == "linear" else ("free",))
    np.testing.assert_allclose(model.predict(TABLE[NAMES[::-1]]), estimator.predict(TABLE), rtol=1e-10)


def test_the_signs_decide_the_curvature():
    network = mlp().fit(TABLE.to_numpy(), np.c_[COST, -COST])
    with pytest.raises(cvxnn.NotConvexError, match="free"):
        cvxnn.to_cvxpy(cvxnn.import_network(network), cp.Variable(3))
    network.coefs_[1:] = abs(network.coefs_[1]), abs(network.coefs_[2]) * [1, -1]
    assert cvxnn.import_network(network).curvature == ("convex", "concave")


@pytest.mark.parametrize("route", ["direct", "zipmap", "tensor"])
def test_a_binary_classifier_gives_log_odds(route):
    rows, labels = TABLE[["x", "y"]].to_numpy(), np.where(TABLE.y > 5, "hot", "cold")
    estimator = make_pipeline(scale.StandardScaler(), mlp(MLPClassifier)).fit(rows, labels)
    options = {"zipmap": route == "zipmap"}
    source = estimator if route == "direct" else to_onnx(estimator, rows.astype(np.float32), options=options)
    found = cvxnn.import_network(source).predict_proba(rows)
    np.testing.assert_allclose(found, estimator.predict_proba(rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (mlp(activation="tanh"), "'tanh'.*neither piecewise linear nor convex.*activation='relu'"),
        (mlp(MLPClassifier), "classes.*softmax"),
        (make_pipeline(scale.PolynomialFeatures(), mlp()), "PolynomialFeatures.*affine"),
        (make_pipeline(make_column_transformer((scale.Normalizer(), [0, 1])), mlp()), "Normalizer"),
        (make_pipeline(scale.MinMaxScaler(clip=True), mlp()), "clip=False"),
        (TransformedTargetRegressor(mlp(), func=np.cbrt, inverse_func=lambda y: y**3), "FunctionTransformer"),
        (make_pipeline(SimpleImputer(missing_values=-999), mlp()), "replaces -999"),
        (Ridge(), "Ridge.*MLPRegressor"),
    ],
)
def test_other_estimators_are_refused_with_the_reason(estimator, words):
    with pytest.raises(cvxnn.InputError, match="not fitted"):
        cvxnn.import_network(estimator)
    with pytest.raises(cvxnn.InputError, match=words):
        cvxnn.import_network(estimator.fit(TABLE, COST.round()))


class Residual(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.inner, self.last = nn.Linear(3, 6), nn.Linear(6, 6), nn.Linear(9, 2)
        self.norm, self.drop, self.activation = nn.BatchNorm1d(6), nn.Dropout(0.5), activation
        self.register_buffer("mean", torch.tensor([1.0, -2.0, 30.0]))
        self.norm.running_mean += 0.5

    def forward(self, x):
        x = (x.view(x.shape[0], -1) - self.mean) / 3
        z = self.drop(self.activation(self.norm(self.first(x))))
        z = z + self.activation(self.inner(z))
        return self.last(torch.cat((z, x), dim=1))


ACTIVATIONS = {
    "relu": nn.ReLU(),
    "leaky": nn.LeakyReLU(0.2),
    "steep": nn.PReLU(6, 1.5),
    "relu6": lambda p: F.relu6(9 * p),
    "hardtanh": nn.Hardtanh(-0.5, 0.25, inplace=True),
    "clamps": lambda p: p.clamp(max=0.3) + p.clamp(-1, 0.1) + p.abs(),
    "extremes": lambda p: torch.max(p.relu(), (1 - p[:, :1]).relu()) - torch.min(p, -p[:, 1:2]),
}


def exported(module, path, rows=None):
    axes = None if rows else {"x": {0: "rows"}}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            module, (torch.zeros(rows or 1, 3),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
    return path


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_torch_modules_and_their_onnx_files_agree_with_torch(name, tmp_path):
    torch.manual_seed(0)
    module = Residual(ACTIVATIONS[name])
    rows = module.mean + 5 * torch.randn(200, 3)
    files = [exported(module, tmp_path / f"{batch}.onnx", batch) for batch in (None, 6)]
    for model in [cvxnn.import_network(source) for source in (module, *files)]:
        assert model.curvature == ("free", "free")
        np.testing.assert_allclose(model.predict(rows), module.eval()(rows).detach(), atol=1e-4)


def test_a_sigmoid_is_read_only_at_the_end(tmp_path):
    torch.manual_seed(0)
    layers, rows = (
        [nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1), nn.Sigmoid(), nn.Flatten(0)],
        torch.randn(9, 3),
    )
    module = nn.Sequential(*layers)
    for source in (module, exported(module, tmp_path / "last.onnx")):
        np.testing.assert_allclose(
            cvxnn.import_network(source).predict_proba(rows), module(rows).detach(), atol=1e-6
        )
    for name, tail in (("sigmoid", [nn.Sigmoid(), nn.Linear(1, 1)]), ("tanh", [nn.Tanh()])):
        module = nn.Sequential(*layers[:3], *tail)
        for source in (module, exported(module, tmp_path / "inner.onnx")):
            with pytest.raises(cvxnn.InputError, match=f"(?i)'{name}'.*neither piecewise linear nor convex"):
                cvxnn.import_network(source)


def test_the_number_of_inputs_is_asked_for_only_where_it_is_open():
    with pytest.raises(cvxnn.InputError, match="Give n_inputs"):
        cvxnn.import_network(nn.ReLU())
    assert cvxnn.import_network(nn.ReLU(), input_names=["a", "b"]).n_inputs == 2
    assert cvxnn.import_network(nn.Linear(1, 5)).n_inputs == 1
    with pytest.raises(cvxnn.InputError, match="state_dict"):
        cvxnn.import_network(nn.Linear(1, 5).state_dict())


def test_skl2onnx_keeps_the_scalers_and_the_names():
    columns = make_column_transformer(
        (scale.StandardScaler(), ["pressure", "x"]), (scale.MinMaxScaler(), ["y"])
    )
    estimator = make_pipeline(columns, SimpleImputer(), mlp()).fit(TABLE, COST - 1e4)
    model = cvxnn.import_network(to_onnx(estimator, TABLE.astype(np.float32)))
    assert model.input_names == tuple(NAMES)
    np.testing.assert_allclose(model.predict(TABLE), estimator.predict(TABLE), atol=1e-3)


def graph(*nodes, shape=("rows", 2)):
    """Weights are named as Keras names them after a Normalization layer."""
    sizes = {"mean": (1, 2), "variance": (1, 2), "kernel": (2, 300), "bias": (300,), "last": (300, 1)}
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(rng.normal(size=size).astype(np.float32), name)
        for name, size in sizes.items()
    ]
    steps = [helper.make_node(kind, inputs.split(), [output]) for kind, inputs, output in nodes]
    given, found = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)
        for name, dims in (("x", shape), ("y", None))
    )
    return helper.make_model(helper.make_graph(steps, "network", [given], [found], weights))


DENSE = [
    ("Sub", "x mean", "centred"),
    ("Abs", "variance", "size"),
    ("Sqrt", "size", "spread"),
    ("Div", "centred spread", "scaled"),
    ("MatMul", "scaled kernel", "product"),
    ("Add", "product bias", "p"),
    ("Relu", "p", "z"),
    ("MatMul", "z last", "y"),
]


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        (graph(("Mul", "x x", "y")), "multiplies two values"),
        (graph(("Div", "mean x", "y")), "'Div'"),
        (graph(("ReduceMean", "x", "level"), ("Sub", "x level", "y")), "other rows"),
        (graph(("Unheard", "x", "y")), "'Unheard'"),
        (graph(("Relu", "x", "y"), shape=("rows", "columns")), "fixed number of columns"),
        (graph(("Relu", "x", "y"), shape=(1, 10**9)), "number of inputs"),
        (graph(("Relu", "nothing", "y")), "damaged"),
    ],
)
def test_other_graphs_are_refused_with_the_reason(proto, words):
    with pytest.raises(cvxnn.InputError, match=words):
        cvxnn.import_network(proto)


def test_external_weights_are_read_only_from_the_files_folder(tmp_path):
    (tmp_path / "inner").mkdir()
    path, rows = tmp_path / "network.onnx", np.float32([[0.5, 2], [-1, 0]])
    onnx.save(graph(*DENSE), path, save_as_external_data=True, location="weights")
    (expected,) = ReferenceEvaluator(graph(*DENSE)).run(None, {"x": rows})
    np.testing.assert_allclose(cvxnn.import_network(path).predict(rows), expected[:, 0], rtol=1e-4)
    proto, moved = onnx.load(path, load_external_data=False), tmp_path / "inner" / "network.onnx"
    with pytest.raises(cvxnn.InputError, match="another file"):
        cvxnn.import_network(proto)
    (tmp_path / "inner" / "link").symlink_to(tmp_path / "weights")
    for location in ("weights", "../weights", str(tmp_path / "weights"), "link"):
        for tensor in proto.graph.initializer:
            if tensor.external_data:
                tensor.external_data[0].value = location
        moved.write_bytes(proto.SerializeToString())
        with pytest.raises(cvxnn.InputError, match="missing" if location == "weights" else "outside"):
            cvxnn.import_network(moved)


def test_the_command_saves_a_model_and_opens_no_pickle(tmp_path, capsys):
    path, out = str(tmp_path / "network.onnx"), str(tmp_path / "network.cvxnn")
    onnx.save(graph(*DENSE), path)
    assert (
        main(["import", path, "--out", out, "--inputs", "flow", "heat", "--outputs", "cost", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["outputs"] == {"cost": "free"}
    assert cvxnn.load(out).input_names == ("flow", "heat")
    for name, content, words in (
        ("a.pkl", b"", "pickle"),
        ("a.onnx", b"a,b\n", "not ONNX"),
        ("b.onnx", b"", "not ONNX"),
    ):
        (tmp_path / name).write_bytes(content)
        assert main(["import", str(tmp_path / name), "--out", out]) == 2
        assert words in capsys.readouterr().err


def test_scikit_learn_and_onnx_need_no_torch():
    readers = "cvxnn.nn.importing.scikit_learn, cvxnn.nn.importing.onnx_files, cvxnn.nn.importing.onnx_graph"
    code = f"import sys, cvxnn, {readers}; cvxnn.import_network; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
