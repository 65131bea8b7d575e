"""A model as the header and arrays of its file (docs/file-formats.md)."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxnn._core.arrays import Array, as_array
from cvxnn.model.basis import Basis
from cvxnn.model.context import ContextPath
from cvxnn.model.kinds import Kinds
from cvxnn.model.off_columns import OffColumns
from cvxnn.model.posterior import Posterior
from cvxnn.model.region import Region
from cvxnn.model.report import FitReport
from cvxnn.model.uncertainty import Uncertainty

if TYPE_CHECKING:
    from cvxnn.model.convex import ConvexModel

FORMAT_VERSION = 2
LAYERS = ("input_weights", "hidden_weights", "biases", "curves")
_SETTINGS = ("curvature", "leak", "link", "input_names", "context_names", "output_names")
_REGION = ("lower", "upper", "center", "axes", "axis_lower", "axis_upper")
_POSTERIOR = ("center", "factor", "weights", "root", "level_error", "effects")
_BASIS = ("monomials", "bumps", "maxima")


def to_archive(model: ConvexModel) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and arrays of the model's file."""
    header = {name: getattr(model, name) for name in _SETTINGS}
    header["report"] = model.report and asdict(model.report)
    if model.kinds:
        header["kinds"] = asdict(model.kinds)
    arrays = _program_arrays(model)
    if known := model.uncertainty:
        header["follows_rule"] = known.follows_rule
        for k, posterior in enumerate(known.posteriors):
            arrays |= _fields(f"uncertainty/{k}", posterior, _POSTERIOR)
            arrays |= _fields(f"uncertainty/{k}", posterior.basis, _BASIS)
            if len(posterior.off):
                arrays[f"uncertainty/{k}/off_edges"] = posterior.off.edges
    return header, arrays


def _program_arrays(model: ConvexModel) -> dict[str, Array]:
    """The network and the region: all that a proof rests on."""
    arrays = {"input_center": model.input_center}
    if model.output_scale is not None:
        arrays["output_scale"] = model.output_scale
    for name in LAYERS:
        arrays |= {f"{name}/{k}": array for k, array in enumerate(getattr(model, name))}
    if model.region:
        arrays |= _fields("region", model.region, _REGION)
    for folder, path in (
        ("context", model.context_path),
        ("region/rule", model.region and model.region.rule),
    ):
        if path:
            arrays |= _fields(folder, path, ("center", "spread"))
            for name in ("weights", "biases"):
                arrays |= {f"{folder}/{name}/{k}": array for k, array in enumerate(getattr(path, name))}
    return arrays


def _fields(folder: str, owner: object, names: tuple[str, ...]) -> dict[str, Array]:
    return {f"{folder}/{name}": np.asarray(getattr(owner, name), dtype=np.float64) for name in names}


def read_parts(header: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """The reverse of `to_archive`: the arguments of `ConvexModel`. Version 1 only lacks some optional
    parts."""
    arrays = {name: as_array(array, name) for name, array in arrays.items()}

    def layers(name: str) -> tuple[Array, ...]:
        return tuple(arrays[f"{name}/{k}"] for k in range(sum(key.startswith(f"{name}/") for key in arrays)))

    def path(folder: str) -> ContextPath:
        scaling = arrays[f"{folder}/center"], arrays[f"{folder}/spread"]
        return ContextPath(*scaling, layers(f"{folder}/weights"), layers(f"{folder}/biases"))

    def posterior(folder: str) -> Posterior:
        center, factor, weights, root, level_error, effects = (
            arrays[f"{folder}/{name}"] for name in _POSTERIOR
        )
        monomials, bumps, maxima = (arrays[f"{folder}/{name}"] for name in _BASIS)
        basis = Basis(monomials.astype(np.intp), bumps, maxima)
        off = OffColumns(arrays.get(f"{folder}/off_edges", 0 * effects))
        return Posterior(center, factor, basis, weights, root, float(level_error), effects, off)

    parts = {
        name: tuple(header[name]) if isinstance(header[name], list) else header[name] for name in _SETTINGS
    }
    parts.update({name: layers(name) for name in LAYERS})
    if header["context_names"]:
        parts["context_path"] = path("context")
    if any(name.startswith("region/") for name in arrays):
        rule = path("region/rule") if any(name.startswith("region/rule/") for name in arrays) else None
        parts["region"] = Region(**{name: arrays[f"region/{name}"] for name in _REGION}, rule=rule)
    if header["report"]:
        parts["report"] = FitReport.from_header(header["report"])
    parts["kinds"] = Kinds(**header.get("kinds", {}))
    if "follows_rule" in header:
        posteriors = tuple(posterior(f"uncertainty/{k}") for k in range(len(header["output_names"])))
        parts["uncertainty"] = Uncertainty(posteriors, tuple(map(bool, header["follows_rule"])))
    return parts | {"input_center": arrays["input_center"], "output_scale": arrays.get("output_scale")}


def fingerprint(model: ConvexModel) -> str:
    """A digest of all that a proof rests on. Saved results hold it, so it must never change."""
    arrays = _program_arrays(model)
    digest = hashlib.sha256(json.dumps([getattr(model, name) for name in _SETTINGS]).encode())
    if model.kinds:
        digest.update(json.dumps(asdict(model.kinds), sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].astype("<f8").tobytes())
    return digest.hexdigest()
