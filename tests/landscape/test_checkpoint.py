import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cvxnn import InputError, landscape
from cvxnn._core.files import read_archive, write_archive
from cvxnn.cli import main
from cvxnn.landscape.branch_bound import checkpoint
from tests.landscape.brute_force import teacher

X, Y = teacher(30, 2, 3, 0.3, 1)
EAGER = """
import sys, time
from cvxnn.cli import main
from cvxnn.landscape.branch_bound import checkpoint

def save_then_hang(self):
    self.save()
    if self.search.proof.lent and self.search.proof.effort > 4e7:
        print("saved", flush=True)
        time.sleep(60)

checkpoint.Checkpoint.save_if_due = save_then_hang
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def whole():
    return landscape.global_optimum(X, Y, 3, threads=1)


@pytest.fixture
def begun(tmp_path):
    assert landscape.global_optimum(X, Y, 3, checkpoint=tmp_path / "run", time_limit=1e-4).status == "limit"
    return tmp_path / "run"


def read(path):
    with read_archive(path, checkpoint.KIND, 1) as content:
        return content


def test_a_killed_process_resumes(whole, tmp_path, capsys):
    np.savetxt(tmp_path / "t.csv", np.column_stack([X, Y]), delimiter=",", header="a,b,y", comments="")
    command = ["landscape", "solve", str(tmp_path / "t.csv"), "--target", "y", "--neurons", "3", "--json"]
    command += ["--checkpoint", str(tmp_path / "run"), "--certificate", str(tmp_path / "proof")]
    line = [sys.executable, "-c", EAGER, *command, "--threads", "2"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "saved\n"
        process.kill()
    header, before = read(tmp_path / "run")
    assert any(top is not None for _, top in header["proof"]["parts"])
    assert main([*command, "--threads", "1"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["status"], result["value"]) == ("optimal", pytest.approx(whole.value, rel=1e-7))
    assert main(["check", str(tmp_path / "proof")]) == 0
    np.testing.assert_array_equal(read(tmp_path / "run")[1]["proof_0_codes"], before["proof_0_codes"])


def test_short_runs_add_up_to_a_proof(whole, tmp_path):
    options = {"checkpoint": tmp_path / "run", "time_limit": 1e-4, "threads": 1, "certificate": True}
    runs = [landscape.global_optimum(X, Y, 3, **options)]
    while runs[-1].status == "limit" and len(runs) < 200:
        runs.append(landscape.global_optimum(X, Y, 3, **options))
    assert len(runs) > 5
    assert runs[-1].status == runs[-1].certificate.check().status == "optimal"
    assert (np.diff([run.bound for run in runs]) >= 0).all()
    assert runs[-1].bound <= whole.value == pytest.approx(runs[-1].value, rel=1e-7)
    again = landscape.global_optimum(X, Y, 3, **options)
    assert (again.status, again.iterations) == ("optimal", runs[-1].iterations)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"y": Y + 1e-12}, "other data"),
        ({"X": X[:, ::-1]}, "other data"),
        ({"neurons": 2}, "neurons=3"),
        ({"bias": False}, "bias=True"),
        ({"output_bias": True}, "output_bias=False"),
        ({"gap": 0.1}, "gap=1e-07"),
        ({"certificate": True}, "certificate=False"),
    ],
)
def test_another_search_is_refused(begun, change, words):
    before = begun.read_bytes()
    with pytest.raises(InputError, match=words):
        landscape.global_optimum(**{"X": X, "y": Y, "neurons": 3, "checkpoint": begun} | change)
    assert begun.read_bytes() == before


def test_damage_is_refused_and_kept(begun):
    good, (header, arrays) = begun.read_bytes(), read(begun)
    path = max((name for name in arrays if name.endswith("path")), key=lambda name: arrays[name].size)
    contents = [b"", b"a,b\n1,2\n", good[: len(good) // 2], good.replace(b'"nodes": ', b'"nodes":1')]
    for changed in (
        (header, arrays | {path: arrays[path] + 1000}),
        (header, {}),
        (header | {"effort": -1}, arrays),
        (header | {"proof": []}, arrays),
        (header | {"ladder": header["ladder"] | {"rise": 0}}, arrays),
        (header | {"shown": header["proof"]}, arrays),
        (header | {"proof": header["proof"] | {"parts": [], "bound": None}}, arrays),
    ):
        write_archive(begun, checkpoint.KIND, 1, *changed)
        contents.append(begun.read_bytes())
    for content in contents:
        begun.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            landscape.global_optimum(X, Y, 3, checkpoint=begun)
        assert begun.read_bytes() == content


def test_files_are_tried_before_the_search(tmp_path):
    with pytest.raises(InputError, match="Cannot write"):
        landscape.global_optimum(X, Y, 3, checkpoint=tmp_path / "no" / "run")
    with pytest.raises(InputError, match="would replace the checkpoint"):
        landscape.global_optimum(X, Y, 3, checkpoint=tmp_path / "run", certificate=tmp_path / "run")


def test_a_full_disk_costs_no_result(tmp_path, monkeypatch):
    def write_once(path, *content):
        if path.exists():
            raise InputError("No space left on device.")
        write_archive(path, *content)

    monkeypatch.setattr(checkpoint, "write_archive", write_once)
    monkeypatch.setattr(checkpoint, "INTERVAL", 0.0)
    result = landscape.global_optimum(X, Y, 2, checkpoint=tmp_path / "run")
    assert result.status == "optimal"
    assert "No space left" in result.notes[0]


def test_files_of_version_1_still_resume(tmp_path):
    shutil.copy(Path(__file__).with_name("saved") / "begun.checkpoint", tmp_path / "run")
    data = landscape.Certificate.load(Path(__file__).with_name("saved") / "inputs-2.proof")
    result = landscape.global_optimum(data.X, data.y, 3, checkpoint=tmp_path / "run", certificate=True)
    assert result.status == result.certificate.check().status == "optimal"


def test_verify_keeps_both_files(tmp_path):
    network = landscape.global_optimum(X, Y, 2).network
    found = landscape.verify(X, Y, network, checkpoint=tmp_path / "run", certificate=tmp_path / "proof")
    assert found.verdict == "global"
    assert landscape.Certificate.load(tmp_path / "proof").check().status == "optimal"
    assert read(tmp_path / "run")[0]["settings"]["neurons"] == 2
