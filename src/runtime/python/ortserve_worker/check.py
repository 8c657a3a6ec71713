"""Says what this interpreter lacks for a handler, by reading its source and running none of it."""

from __future__ import annotations

import ast
import contextlib
import json
import platform
import re
import sys
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Iterator

from .entry_point import split_handler
from .failures import package_of
from .ts_modules.finder import SUPPLIED


def main() -> None:
    request = json.load(sys.stdin)
    packages = {}
    for name in ("torchserve", "torch"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    report: dict[str, Any] = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "packages": {name: version for name, version in packages.items() if version},
        "handlers": [_check(each) for each in request],
    }
    json.dump(report, sys.stdout)


def _check(request: dict[str, Any]) -> dict[str, Any]:
    original_path = sys.path
    sys.path = [*request["folders"], *original_path]
    try:
        module, function = split_handler(request["handler"])
        scan = ImportScan(request["folders"])
        tree = scan.visit(module)
        for name in _model_modules(Path(request["folders"][0])):
            scan.visit(name)
    finally:
        sys.path = original_path
    if module in scan.missing and "." not in module:
        problem = (
            f"There is no {module}.py in the archive, and Python has no such module."
        )
        return {"missingPackages": [], "problems": [problem]}
    if tree is not None and not _has_entry_point(tree, function or "handle"):
        wanted = (
            f"a function {function or 'handle'}(data, context), or exactly one class"
        )
        scan.problems.append(f"{module} needs {wanted}.")
    packages = dict.fromkeys(map(package_of, scan.missing))
    if "torchserve" in packages:
        # It does not bring what its handlers need.
        is_vision = re.search("image|vision|object", " ".join(scan.missing))
        needed = ["torch", "yaml", *(["torchvision", "captum"] if is_vision else [])]
        packages.update(
            {package_of(name): None for name in needed if not find_spec(name)}
        )
    return {"missingPackages": list(packages), "problems": scan.problems}


def _model_modules(folder: Path) -> list[str]:
    """An eager model's class is in a file of its own."""
    try:
        manifest = json.loads((folder / "MAR-INF/MANIFEST.json").read_bytes())
        file = Path(manifest["model"]["modelFile"])
    except (OSError, LookupError, TypeError, ValueError):
        return []
    return [file.stem] if file.suffix == ".py" else []


def _has_entry_point(tree: ast.Module, function: str) -> bool:
    """True also where only a run could tell."""
    is_plain = not any(
        isinstance(each, (ast.If, ast.Try, ast.With)) for each in tree.body
    )
    names = {getattr(each, "name", None) for each in tree.body}
    for each in tree.body:
        if isinstance(each, (ast.Assign, ast.AnnAssign, ast.ImportFrom)):
            for node in ast.walk(each):
                names.update(
                    getattr(node, key, None) for key in ("id", "name", "asname")
                )
    classes = [each for each in tree.body if isinstance(each, ast.ClassDef)]
    return function in names or "*" in names or len(classes) == 1 or not is_plain


class ImportScan:
    """Follows the unconditional imports through a model's own files and TorchServe's."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders
        self._seen: set[str] = set()
        self.missing: list[str] = []
        self.problems: list[str] = []

    def visit(self, module: str) -> ast.Module | None:
        if module in self._seen or module in SUPPLIED:
            return None
        self._seen.add(module)
        top = module.partition(".")[0]
        if top != "ts" and PathFinder.find_spec(top, self._folders) is None:
            if top not in sys.modules and find_spec(top) is None:
                self.missing.append(module)
            return None
        source = _source_of(module)
        if source is None:
            if top == "ts" and PathFinder.find_spec("ts") is None:
                self.missing.append(module)
            return None
        try:
            tree = ast.parse(source.read_bytes(), source.name)
        except (SyntaxError, ValueError) as error:
            self.problems.append(f"{source.name} is not valid Python: {error}.")
            return None
        package = module if source.name == "__init__.py" else module.rpartition(".")[0]
        for name in _imports_in(tree, package):
            self.visit(name)
        return tree


def _source_of(module: str) -> Path | None:
    paths = (Path(folder, *module.split(".")) for folder in sys.path)
    files = (
        each for path in paths for each in (path / "__init__.py", Path(f"{path}.py"))
    )
    return next((each for each in files if each.is_file()), None)


def _imports_in(tree: ast.Module, package: str) -> Iterator[str]:
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            above = (
                package.rsplit(".", statement.level - 1)[0] if statement.level else ""
            )
            if name := ".".join(filter(None, [above, statement.module])):
                yield name
