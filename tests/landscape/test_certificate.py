from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cvxnn import landscape
from cvxnn.landscape.branch_bound import passes
from cvxnn.landscape.proof.tree import Tape
from tests.landscape.brute_force import teacher


@pytest.fixture(scope="module", params=[(30, 1, 2), (20, 2, 2), (20, 6, 1)])
def proof(request):
    return landscape.global_optimum(
        *teacher(*request.param, 0.3, 0), request.param[2], certificate=True
    ).certificate


def test_round_trip(proof, tmp_path):
    proof.save(tmp_path / "proof")
    result = landscape.Certificate.load(tmp_path / "proof").check()
    assert (result.status, result.bound) == ("optimal", pytest.approx(proof.bound, rel=1e-10))


def test_false_claims_are_rejected(proof):
    cut_short = (Tape(proof.trees[0].codes[:-1], proof.trees[0].values), *proof.trees[1:])
    no_multipliers = tuple(Tape(tape.codes, 0 * tape.values) for tape in proof.trees)
    for change in (
        {"bound": proof.bound * 1.001},
        {"trees": proof.trees[:-1]},
        {"trees": ()},
        {"trees": cut_short},
        {"trees": no_multipliers},
        {"y": proof.network.predict(proof.X)},
    ):
        assert replace(proof, **change).check().status == "failed"


def test_no_damage_raises_the_bound_past_the_optimum(proof):
    rng, optimum = np.random.default_rng(0), proof.network.loss(proof.X, proof.y)
    for _ in range(40):
        trees = [Tape(tape.codes.copy(), tape.values * rng.lognormal(0, 1e-12)) for tape in proof.trees]
        codes, values = trees[rng.integers(len(trees))]
        codes[rng.integers(len(codes))] = rng.integers(-9, 40)
        values[rng.random(len(values)) < 0.05] *= rng.choice([1, 5, -1, np.nan])
        assert replace(proof, trees=tuple(trees), bound=optimum * 1.0001).check().status == "failed"


def test_a_tree_too_large_to_keep_still_proves(monkeypatch):
    monkeypatch.setattr(passes, "MAX_TAPE_BYTES", 100)
    result = landscape.global_optimum(*teacher(20, 2, 2, 0.3, 0), 2, certificate=True)
    assert (result.status, result.certificate) == ("optimal", None)
    assert "no certificate" in result.notes[0]


@pytest.mark.parametrize("inputs", [1, 2, 6])
def test_files_of_version_1_still_check(inputs):
    path = Path(__file__).with_name("saved") / f"inputs-{inputs}.proof"
    assert landscape.Certificate.load(path).check().status == "optimal"
