"""Write docs/api.md from the public names' signatures and docstrings. With --check, fail if it is stale."""

import inspect
import sys
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
MODULES = (
    "",
    ".solve",
    ".advice",
    ".nn",
    ".control",
    ".landscape",
    ".cluster",
    ".invertible",
    ".compare",
    ".tables",
)
HEAD = """# API reference

The public names, with the first paragraph of each docstring; `help(name)` gives the rest. Pictures are in
`cvxnn.plots`, and `cvxnn COMMAND --help` describes each command.
`python .ci/api_reference.py` writes this page.
"""


def entry(name, thing, indent=""):
    summary = " ".join((thing.__doc__ or "").strip().split("\n\n")[0].split())
    call = ""
    if inspect.isfunction(thing) or (
        "__init__" in vars(thing) and not hasattr(thing, "__dataclass_fields__")
    ):
        signature = inspect.signature(thing)
        plain = [
            p.replace(annotation=p.empty)
            for p in signature.parameters.values()
            if p.name not in ("self", "cls")
        ]
        call = str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return f"{indent}- `{name}{call}`" + f": {summary}" * bool(summary)


lines, seen = [HEAD], []
for suffix in MODULES:
    module = import_module(f"cvxnn{suffix}")
    lines.append(f"## cvxnn{suffix}\n")
    for name in sorted(module.__all__, key=str.casefold):
        thing = getattr(module, name)
        if thing in seen or not (inspect.isclass(thing) or inspect.isfunction(thing)):
            continue
        seen.append(thing)
        lines.append(entry(name, thing))
        for key, member in vars(thing).items() if inspect.isclass(thing) else ():
            member = getattr(member, "__func__", member)
            if not key.startswith("_") and inspect.isfunction(member) and member.__doc__:
                lines += [entry(f".{key}", member, "  ")] * member.__module__.startswith("cvxnn")
    lines.append("")
text = "\n".join(lines)
if "--check" not in sys.argv:
    PAGE.write_text(text, encoding="utf-8")
elif PAGE.read_text(encoding="utf-8") != text:
    sys.exit("docs/api.md is stale. Run python .ci/api_reference.py")
