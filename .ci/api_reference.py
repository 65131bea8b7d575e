"""Write docs/api.md from the public names' signatures and docstrings. With --check, fail if it is stale.

The public names are those in `__all__` of cvxnn and of the packages just below it, and the pictures.
"""

import inspect
import pkgutil
import sys
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import cvxnn

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
FIRST = ("solve", "advice", "model", "nn", "control")
PICTURES = ("plot_", "write_page", "save_figure")
HEAD = """# API reference

The public names, with the first paragraph of each docstring; `help(name)` gives the rest.
`cvxnn COMMAND --help` describes each command. `python .ci/api_reference.py` writes this page.
"""


def public_names():
    """Each module with its names."""
    yield cvxnn, cvxnn.__all__
    below = [found.name for found in pkgutil.iter_modules(cvxnn.__path__) if found.ispkg]
    for package in (import_module(f"cvxnn.{name}") for name in dict.fromkeys((*FIRST, *below))):
        yield package, getattr(package, "__all__", ())
    pictures = []
    for found in pkgutil.iter_modules(cvxnn.plots.__path__):
        module = import_module(f"cvxnn.plots.{found.name}")
        own = [name for name, thing in vars(module).items() if inspect.getmodule(thing) is module]
        pictures += [f"{found.name}.{name}" for name in own if name.startswith(PICTURES)]
    yield cvxnn.plots, pictures


def entry(name, thing, indent=""):
    summary = " ".join((thing.__doc__ or "").strip().split("\n\n")[0].split())
    call = ""
    if (inspect.isroutine(thing) and not isinstance(thing, cached_property)) or (
        inspect.isclass(thing) and "__init__" in vars(thing) and not hasattr(thing, "__dataclass_fields__")
    ):
        call = parameters(thing)
    return f"{indent}- `{name}{call}`" + f": {summary}" * bool(summary)


def parameters(function):
    signature = inspect.signature(function)
    plain = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name not in ("self", "cls")
    ]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty))


def members(kind, listed):
    """A class's documented methods, and then its attributes on one line. Listed bases show their own."""
    found = {}
    for base in reversed(kind.__mro__):
        if base is kind or (base.__module__.startswith("cvxnn") and base not in listed):
            found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    others = []
    for name, member in found.items():
        function = getattr(member, "__func__", member)
        if name.startswith("_") or not getattr(function, "__module__", "cvxnn").startswith(
            ("cvxnn", "functools")
        ):
            continue
        if inspect.isfunction(function) and function.__doc__:
            yield entry(f".{name}", function, "  ")
        elif not inspect.isfunction(function):
            others.append(f"`{name}`")
    if others:
        yield f"  - Attributes: {', '.join(others)}."


lines, homes = [HEAD], {}
for module, names in public_names():
    section, again = [], []
    for name in sorted(names, key=str.casefold):
        thing = attrgetter(name)(module)
        if homes.setdefault(thing, module) is not module:
            again.append(f"`{name}`")
        else:
            section += [entry(name, thing), *(members(thing, homes) if inspect.isclass(thing) else ())]
    if again:
        section.append(f"- As above: {', '.join(again)}.")
    if section:
        lines += [f"## {module.__name__}\n", *section, ""]
text = "\n".join(lines)
if "--check" not in sys.argv:
    PAGE.write_text(text, encoding="utf-8")
elif PAGE.read_text(encoding="utf-8") != text:
    sys.exit("docs/api.md is stale. Run python .ci/api_reference.py")
