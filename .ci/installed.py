"""Check that the installed package has every file of the source, and all that those import."""

import ast
import sys
from importlib.util import find_spec
from pathlib import Path

import chanforge

# These come with the extras.
OPTIONAL = {"google", "onnx", "pyproj", "sionna"}


def files(package: Path) -> set[Path]:
    return {path.relative_to(package) for path in package.rglob("*") if path.is_file()}


def imported(module: Path) -> set[str]:
    """Top-level names, read from the text because many imports wait inside functions."""
    names = []
    for node in ast.walk(ast.parse(module.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


source, installed = Path(sys.argv[1]), Path(chanforge.__file__).parent
if missing := files(source) - files(installed):
    sys.exit(f"Not in the wheel: {', '.join(sorted(map(str, missing)))}.")
needed = set().union(*map(imported, installed.rglob("*.py"))) - OPTIONAL
if absent := [name for name in sorted(needed) if find_spec(name) is None]:
    sys.exit(f"Imported, but not among the dependencies: {', '.join(absent)}.")
