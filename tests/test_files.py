"""Outputs on a full or read-only disk, and files whose parts are of the wrong kind."""

import io
import json
import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import cvxnn
from cvxnn import InputError
from cvxnn._core import files
from cvxnn.cli import main
from cvxnn.cli.commands import check
from cvxnn.plots.canvas import panels, save_figure


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def room_for(size):
    """A full disk: writes past `size` bytes of a file fail."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.svg", "a.pdf", "a.cvxnn"])
def test_a_full_disk_leaves_the_earlier_file_whole(name, vee):
    figure, _ = panels(1)
    save = vee.save if name == "a.cvxnn" else lambda path: save_figure(figure, path)
    save(name)
    before = contents()
    with pytest.raises(InputError, match=f"Cannot write {name}"), room_for(100):
        save(name)
    assert contents() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_full_standard_output_gives_one_message(vee, unbuffered):
    vee.save("model")
    Path("rows.csv").write_text("a,b\n1,2\n")
    environment = {"PYTHONUNBUFFERED": unbuffered, "PYTHONPATH": str(Path(cvxnn.__file__).parents[1])}
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "cvxnn", "predict", "model", "rows.csv"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=os.environ | environment)
    assert done.returncode == 2
    assert done.stderr.decode().startswith("cvxnn: The output is cut short: No space left")
    assert done.stderr.count(b"\n") == 1


def test_too_little_memory_gives_one_message(monkeypatch, capsys):
    monkeypatch.setattr(check, "run", lambda _: np.empty(2**59))
    assert main(["check", "file"]) == 2
    assert "needs more memory than there is (Unable to allocate" in capsys.readouterr().err


def test_read_only_outputs_are_refused_before_any_work(vee, monkeypatch, capsys):
    Path("kept").write_text("old")
    Path("locked").mkdir()
    # Root may write whatever a mode says.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name not in ("kept", "locked"))
    with pytest.raises(InputError, match="read-only"):
        vee.save("kept")
    for name in ("kept", "locked/new"):
        assert main(["fit", "missing.csv", "--target", "y", "--inputs", "x", "--out", name]) == 2
        assert "read-only" in capsys.readouterr().err
    assert Path("kept").read_text() == "old"


@pytest.mark.parametrize(
    "command",
    [
        "fit log.csv --target y --inputs x --out LOG.csv",
        "fit l*.csv --target y --inputs x --out LOG.csv",
        "predict model log.csv --out LOG.csv",
        "solve model --contexts log.csv --out LOG.csv",
        "identify log.csv --inputs x --outputs y --out LOG.csv",
        "plan model --history log.csv --out LOG.csv",
        "cluster log.csv --clusters 2 --out LOG.csv",
        "flow fit log.csv --out LOG.csv",
        "flow score model log.csv --out LOG.csv",
        "landscape solve log.csv --target y --checkpoint LOG.csv",
    ],
)
def test_an_input_under_another_name_is_not_replaced(command, capsys):
    Path("log.csv").write_text("x,y\n1,2\n")
    if not Path("LOG.csv").exists():  # a link does here what other file systems do by ignoring case
        os.link("log.csv", "LOG.csv")
    assert main(command.split()) == 2
    assert "would replace a file" in capsys.readouterr().err
    assert set(contents().values()) == {b"x,y\n1,2\n"}


def test_the_file_system_says_whether_two_new_names_are_one_file(monkeypatch):
    Path("probe").touch()
    assert files.same_file("new", "./new") and not files.same_file("new", "other")
    assert files.same_file("new", "NEW") == Path("PROBE").exists()
    monkeypatch.setattr(Path, "samefile", lambda a, b: os.path.samefile(a, b.with_name(b.name.lower())))
    assert files.same_file("new", "NEW")
    assert list(contents()) == ["probe"]


def test_a_file_that_a_spreadsheet_holds_is_to_be_closed(vee, monkeypatch, capsys):
    def held(*_):
        raise PermissionError(13, "The process cannot access the file")

    Path("held.csv").write_text("old")
    monkeypatch.setattr(os, "replace", held)
    with pytest.raises(InputError, match=r"spreadsheet, has it open.*Close it"):
        vee.save("held.csv")
    assert contents() == {"held.csv": b"old"}
    monkeypatch.setattr(files, "open", held, raising=False)
    assert main(["predict", "no model", "no rows", "--out", "held.csv"]) == 2
    assert "Close it" in capsys.readouterr().err


@pytest.mark.parametrize(("terminal", "name"), [(False, "ΔT"), (True, r"\u0394T")])
def test_any_name_can_be_printed_under_a_code_page(terminal, name, monkeypatch):
    Path("rows.csv").write_text("ΔT\n1\n2\n8\n9\n", encoding="utf-8")
    printed = io.BytesIO()
    printed.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed, "cp1252"))
    assert main(["cluster", "rows.csv", "--clusters", "2"]) == 0
    assert name in printed.getvalue().decode("utf-8")


@pytest.mark.parametrize(
    "command", ["cluster t.csv --clusters 2", "flow fit t.csv --out m", "landscape solve t.csv --target y"]
)
def test_a_picture_of_unknown_format_is_refused_before_any_work(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), "--plot", "a.docx"])
    assert "cannot draw a picture as a.docx" in capsys.readouterr().err


def test_a_file_too_large_to_read_back_is_not_written():
    Path("kept").write_text("old")
    with pytest.raises(InputError, match="2 GiB"):
        files.write_archive("kept", "model", 1, {}, {"weights": np.broadcast_to(0.0, 2**28)})
    assert contents() == {"kept": b"old"}


@pytest.mark.parametrize(
    "change", [{"rows": None}, {"held_out_error": ["x", 1]}, {"linear_error": [np.nan, 1]}, {"notes": 3}]
)
def test_a_report_of_the_wrong_kind_is_damage(plant, change):
    plant.save("whole")
    with zipfile.ZipFile("whole") as whole, zipfile.ZipFile("changed", "w") as changed:
        members = {name: whole.read(name) for name in whole.namelist()}
        header = json.loads(members["header.json"])
        members["header.json"] = json.dumps(header | {"report": header["report"] | change})
        for name, content in members.items():
            changed.writestr(name, content)
    with pytest.raises(InputError, match="changed is damaged"):
        cvxnn.load("changed")


@pytest.mark.parametrize("array", [np.array([1j]), np.array(["1"])])
def test_an_array_that_is_not_real_is_damage(array):
    files.write_archive("file", "flow", 1, {}, {"weights": array})
    with pytest.raises(InputError, match="not hold real numbers"), files.read_archive("file", "flow", 1):
        pass
