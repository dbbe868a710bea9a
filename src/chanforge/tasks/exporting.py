"""A task's model as ONNX graphs.

ONNX has no complex numbers, so a graph holds them as a last axis of (real, imaginary).
"""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from chanforge.errors import InputError
from chanforge.storage.atomic import PathLike, atomic_path

OPSET = 18


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """A function of real tensors whose first axis counts users.

    Attributes:
        inputs: the name of each argument, and its shape after the users.
        outputs: the name of each result.
        by_tracing: use torch's older exporter, which knows fewer operators but takes 2 seconds
            over the feedback encoder, against 35.
    """

    function: Callable[..., Any]
    inputs: Mapping[str, tuple[int, ...]]
    outputs: tuple[str, ...]
    input_type: torch.dtype = torch.float32
    by_tracing: bool = False


def is_onnx(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def require_onnx(path: PathLike) -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError(
            f"{path}: writing ONNX needs more packages. Install them with "
            "`pip install 'chanforge[onnx]'`, or end the name with .safetensors."
        )


def part_path(path: PathLike, part: str) -> Path:
    return Path(path).with_suffix(f".{part}.onnx")


def write_onnx(path: PathLike, network: nn.Module, graphs: Mapping[str, OnnxGraph]) -> list[Path]:
    """Write the chain of `graphs` to `path` and, if there are several, each to a file of its own.

    `network` holds their weights. Each graph's outputs are the inputs of the next.
    """
    require_onnx(path)
    parts = {name: _converted(network, graph) for name, graph in graphs.items()}
    files = {Path(path): _chained(parts)}
    if len(parts) > 1:
        files |= {part_path(path, name): part for name, part in parts.items()}
    with ExitStack() as stack:
        for file, model in files.items():
            stack.enter_context(atomic_path(file)).write_bytes(model.SerializeToString())
    return list(files)


def _chained(parts: Mapping[str, Any]) -> Any:
    """One graph with the first part's inputs, and the outputs of all."""
    from onnx import compose

    (_, whole), *later = parts.items()
    for name, part in later:
        part = compose.add_prefix(part, f"{name}/", rename_outputs=False)
        links = [(given.name.removeprefix(f"{name}/"), given.name) for given in part.graph.input]
        outputs = [result.name for each in (whole, part) for result in each.graph.output]
        whole = compose.merge_models(whole, part, links, outputs=outputs)
    return whole


def _converted(network: nn.Module, graph: OnnxGraph) -> Any:
    import onnx

    examples = tuple(
        torch.ones(3, *shape, dtype=graph.input_type) for shape in graph.inputs.values()
    )
    export: Any = partial(
        torch.onnx.export,
        _Traceable(network, graph.function).eval(),
        examples,
        input_names=list(graph.inputs),
        output_names=list(graph.outputs),
        opset_version=OPSET,
        verbose=False,
    )
    with _quiet_exporter():
        if graph.by_tracing:
            axes = {name: {0: "users"} for name in (*graph.inputs, *graph.outputs)}
            export(written := io.BytesIO(), dynamic_axes=axes, dynamo=False)
            return onnx.load_from_string(written.getvalue())
        users = {0: torch.export.Dim("users")}
        model = export(dynamic_shapes=((users,) * len(examples),), dynamo=True).model_proto
    # The exporter notes the source line of each node, with the paths of this installation.
    for node in model.graph.node:
        del node.metadata_props[:]
    return model


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of fixed sizes, of its own deprecations, and of packages that nothing here needs."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


class _Traceable(nn.Module):
    def __init__(self, network: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)
