"""Run the examples in the README and docs, each page from top to bottom in a folder of its own.

Blocks marked `python` run in this process, and so do the `cvxnn` commands in blocks marked `bash`. Commands
that need the reader's own files are marked `console`, or not at all.
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

from cvxnn.cli import main

ROOT = Path(__file__).resolve().parents[1]


def run_page(page):
    names, count = {"__name__": "example"}, 0
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            count += 1
        for line in code.replace("\\\n", " ").splitlines() if language == "bash" else ():
            if line.startswith("cvxnn "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line
                count += 1
    return count


for page in [Path(name).resolve() for name in sys.argv[1:]] or [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
]:
    for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), f"{page.name} links to {link}, which does not exist"
    began = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        count = run_page(page)
    print(f"{page.name}: ran {count} examples in {time.perf_counter() - began:.0f} s", flush=True)
