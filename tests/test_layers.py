"""Imports point down the layers, never up."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklpg

ROOT = Path(sklpg.__file__).parent
LAYERS = [
    "__init__",
    "base export model_selection plotting testing",
    "_algorithms",
    "_base",
    "critics features _guides",
    "_evaluation _logs",
    "_running",
    "_sampling",
    "simulators _policies",
    "_maths _spaces",
    "_extras _limits _parameters _publishing _seeding _storage _threads _typing _warnings",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}


@pytest.mark.parametrize("part", sorted({p.relative_to(ROOT).parts[0] for p in ROOT.rglob("*.py")}))
def test_imports_point_down(part):
    for path in (ROOT / part).rglob("*.py") if (ROOT / part).is_dir() else [ROOT / part]:
        package = ".".join(path.parent.relative_to(ROOT.parent).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level and node.module:
                target = resolve_name("." * node.level + node.module, package).split(".")[1]
                assert DEPTH[target] >= DEPTH[part.removesuffix(".py")], f"{path} imports {target}"
