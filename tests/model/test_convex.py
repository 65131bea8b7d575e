import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cvxnn
from cvxnn._core.files import atomic_write
from cvxnn.model import Region
from tests.reference.random_problems import random_weights


def test_predict_follows_the_documented_recursion():
    rng = np.random.default_rng(0)
    A, W, b = random_weights(rng, 3, (5, 4), 2)
    X = rng.normal(size=(9, 3))
    z = X @ A[0].T + b[0]
    for k in (1, 2):
        z = np.where(z > 0, z, 0.1 * z) @ W[k - 1].T + X @ A[k].T + b[k]
    np.testing.assert_allclose(cvxnn.ConvexModel.from_weights(A, W, b, leak=0.1).predict(X), z, atol=1e-14)


def test_convex_in_the_inputs_at_any_context(plant):
    a, b, context = np.random.default_rng(0).normal(size=(3, 3000, 2)) * 5
    ends = plant.predict(a, context) + plant.predict(b, context)
    assert (2 * plant.predict((a + b) / 2, context) <= ends + 1e-10).all()


def test_columns_are_matched_by_name(plant):
    frame = pd.DataFrame({"note": ["x"], "HEAT ": [0.4], "speed": [0.2], "load": [0.3], "Flow": [0.1]})
    expected = plant.predict([0.1, 0.2], [0.3, 0.4])
    np.testing.assert_array_equal(plant.predict(frame, frame), expected)
    np.testing.assert_array_equal(plant.predict(frame.iloc[0], {"heat": 0.4, "load": 0.3}), expected)


@pytest.mark.parametrize(
    ("X", "context", "message"),
    [
        ([[1, 2, 3]], [0, 0], "needs 2 values a row"),
        ([[1, np.nan]], [0, 0], "nan at row 0, column 1"),
        ([[1, "high"]], [0, 0], "'high' at row 0, column 1"),
        ([[1, 2]], None, "needs a context"),
        (np.zeros((3, 2)), np.zeros((2, 2)), "3 rows but context has 2"),
        ({"flwo": 1, "speed": 2}, [0, 0], "Did you mean 'flwo'"),
    ],
)
def test_bad_rows_are_named(plant, X, context, message):
    with pytest.raises(cvxnn.InputError, match=message):
        plant.predict(X, context)


def test_weights_that_break_the_rules_are_refused():
    build, A, b = cvxnn.ConvexModel.from_weights, [[[1], [2]], [[0]]], [[0, 0], [0]]
    with pytest.raises(cvxnn.NotConvexError, match=r"hidden_weights\[0\]\[0, 1\] is -1e-12"):
        build(A, [[[1, -1e-12]]], b)
    with pytest.raises(cvxnn.NotConvexError):
        build(A, [[[1, 1]]], b, curvature="concave")
    with pytest.raises(cvxnn.NotConvexError, match="leak"):
        build(A, [[[1, 1]]], b, leak=1.5)
    with pytest.raises(cvxnn.InputError, match=r"has shape \(1, 3\)"):
        build(A, [[[1, 1, 1]]], b)


def test_saving_keeps_everything(plant, plant_rows, tmp_path):
    plant.save(tmp_path / "m")
    loaded = cvxnn.load(tmp_path / "m")
    X, C = np.hsplit(plant_rows, 2)
    np.testing.assert_array_equal(loaded.predict(X, C), plant.predict(X, C))
    assert (loaded.fingerprint, loaded.report, repr(loaded)) == (plant.fingerprint, plant.report, repr(plant))
    assert dataclasses.replace(plant, leak=0.1).fingerprint != plant.fingerprint


def test_files_of_format_1_still_open():
    folder = Path(__file__).parent / "saved"
    model = cvxnn.load(folder / "model-1.cvxnn")
    result = cvxnn.load_result(folder / "result-1.cvxnn", model)
    assert cvxnn.check(result, exact=True).status == "optimal"
    assert model.predict(result.x, [0.2, 0.25])[0, 0] == pytest.approx(result.value, abs=1e-12)


def test_files_of_format_2_still_open():
    folder = Path(__file__).parent / "saved"
    model = cvxnn.load(folder / "model-2.cvxnn")
    result = cvxnn.load_result(folder / "result-2.cvxnn", model)
    assert cvxnn.check(result, exact=True).status == "optimal"
    assert model.region.rule is not None and result.limits[0].margin == pytest.approx(0.02482127)
    moments = [posterior.level(np.array([[0.64358367, 0.5]])) for posterior in model.uncertainty.posteriors]
    np.testing.assert_allclose(np.ravel(moments), [1.81990899, 1.7801e-4, 0.78213236, 7.067999e-5], rtol=1e-4)


def test_a_damaged_file_is_refused_or_reads_the_same(vee, tmp_path):
    path, rng = tmp_path / "m", np.random.default_rng(0)
    vee.save(path)
    whole = path.read_bytes()
    for place in rng.integers(0, len(whole), 150):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            try:
                assert cvxnn.load(path).fingerprint == vee.fingerprint
            except cvxnn.InputError as error:
                assert str(path) in str(error)


def rewrite(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, old in members.items():
            archive.writestr(member, content(old) if member == name else old)


def test_newer_inconsistent_and_pickled_files_are_refused(vee, tmp_path):
    path = tmp_path / "m"
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    np.save(tmp_path / "negative.npy", -np.ones((1, 4)))
    for name, content, message in [
        ("header.json", lambda old: json.dumps(json.loads(old) | {"version": 3}), "newer cvxnn"),
        ("header.json", lambda old: json.dumps(json.loads(old) | {"input_names": ["a"]}), "damaged"),
        ("biases/0.npy", lambda _: (tmp_path / "objects.npy").read_bytes(), "allow_pickle=False"),
        ("hidden_weights/0.npy", lambda _: (tmp_path / "negative.npy").read_bytes(), "must be non-negative"),
    ]:
        vee.save(path)
        rewrite(path, name, content)
        with pytest.raises(cvxnn.InputError, match=message):
            cvxnn.load(path)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "f") as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_region_holds_its_rows_but_not_the_corners(plant_rows):
    points = np.column_stack(
        (plant_rows * [1e-4, 1, 1e6, 1] + [0, 1e8, 0, 0], np.full(400, 7.0), plant_rows[:, 0])
    )
    region = Region.around(points)
    assert region.contains(points).all()
    corner = points[0].copy()
    corner[2:4] = region.upper[2], region.lower[3]
    assert not region.contains(corner)
