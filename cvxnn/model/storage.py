"""A model as the header and arrays of its file (docs/file-formats.md)."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from cvxnn._core.arrays import Array, as_array
from cvxnn.model.context import ContextPath
from cvxnn.model.region import Region
from cvxnn.model.report import FitReport

if TYPE_CHECKING:
    from cvxnn.model.convex import ConvexModel

FORMAT_VERSION = 1
LAYERS = ("input_weights", "hidden_weights", "biases")
_SETTINGS = ("curvature", "leak", "link", "input_names", "context_names", "output_names")


def to_archive(model: ConvexModel) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and arrays of the model's file."""
    header = {name: getattr(model, name) for name in _SETTINGS}
    header["report"] = model.report and asdict(model.report)
    arrays = {"input_center": model.input_center}
    layers = {name: getattr(model, name) for name in LAYERS}
    if model.output_scale is not None:
        arrays["output_scale"] = model.output_scale
    if path := model.context_path:
        arrays |= {"context/center": path.center, "context/spread": path.spread}
        layers |= {"context/weights": path.weights, "context/biases": path.biases}
    if model.region:
        arrays |= {f"region/{name}": array for name, array in asdict(model.region).items()}
    arrays |= {f"{name}/{k}": array for name, group in layers.items() for k, array in enumerate(group)}
    return header, arrays


def read_parts(header: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """The reverse of `to_archive`: the arguments of `ConvexModel`."""
    arrays = {name: as_array(array, name) for name, array in arrays.items()}

    def layers(name: str) -> tuple[Array, ...]:
        return tuple(arrays[f"{name}/{k}"] for k in range(sum(key.startswith(f"{name}/") for key in arrays)))

    parts = {
        name: tuple(header[name]) if isinstance(header[name], list) else header[name] for name in _SETTINGS
    }
    parts.update({name: layers(name) for name in LAYERS})
    if header["context_names"]:
        scaling = arrays["context/center"], arrays["context/spread"]
        parts["context_path"] = ContextPath(*scaling, layers("context/weights"), layers("context/biases"))
    if any(name.startswith("region/") for name in arrays):
        parts["region"] = Region(*(arrays[f"region/{field.name}"] for field in fields(Region)))
    if header["report"]:
        parts["report"] = FitReport.from_header(header["report"])
    return parts | {"input_center": arrays["input_center"], "output_scale": arrays.get("output_scale")}


def fingerprint(model: ConvexModel) -> str:
    """A digest of all that bears on a solve. Saved results hold it, so it must never change."""
    header, arrays = to_archive(model)
    digest = hashlib.sha256(json.dumps([header[name] for name in _SETTINGS]).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].astype("<f8").tobytes())
    return digest.hexdigest()
