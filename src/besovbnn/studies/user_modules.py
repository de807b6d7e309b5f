"""Executing a user's Python file together with the sibling modules that it imports.

The siblings' sources are read once and imported from memory, so they can be pickled to a worker
that has no shared disk. They live in a private package whose name is a digest of their directory
and sources, and import statements are rewritten to refer to it. Two studies can therefore each
have a `helper.py` in one process, and `sys.path` is never changed.
"""

from __future__ import annotations

import ast
import importlib.abc
import importlib.util
import runpy
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType
from typing import Any

from besovbnn.encoding import compute_digest


def _find_imported_files(source: str, path: Path, directory: Path) -> Iterator[Path]:
    """Yield the files in `directory` that `source` imports. A package counts as a whole."""
    names = set()
    for node in ast.walk(ast.parse(source, path.name)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    for name in {name.partition(".")[0] for name in names}:
        # Python's precedence: a regular package, a module, an installed one, a namespace package.
        package, module = directory / name, directory / f"{name}.py"
        if (package / "__init__.py").is_file():
            yield from package.rglob("[!.]*.py")
        elif module.is_file():
            yield from {module} - {path}
        elif package.is_dir() and not getattr(importlib.util.find_spec(name), "origin", None):
            yield from package.rglob("[!.]*.py")


def _read_siblings(source: str, path: Path) -> dict[str, str]:
    """Read the modules that the script at `path` imports from its directory, transitively."""
    siblings, directory = {}, path.parent
    pending = list(_find_imported_files(source, path, directory))
    while pending:
        file = pending.pop()
        if (key := file.relative_to(directory).as_posix()) not in siblings:
            siblings[key] = importlib.util.decode_source(file.read_bytes())
            pending += _find_imported_files(siblings[key], file, directory)
    return siblings


@dataclass
class _ImportRewriter(ast.NodeTransformer):
    """Redirects absolute imports of the top-level modules in `names` to `package`."""

    package: str
    names: set[str]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if node.module and not node.level and node.module.partition(".")[0] in self.names:
            node.module = f"{self.package}.{node.module}"
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = [node]
        for alias in node.names:
            if (top_level := alias.name.partition(".")[0]) in self.names:
                if alias.asname is None:  # `import a.b` loads a.b, and binds a
                    statements.append(ast.ImportFrom(self.package, [ast.alias(top_level)], 0))
                alias.name, alias.asname = f"{self.package}.{alias.name}", alias.asname or top_level
        return statements


class SourceImporter(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    """A picklable finder and loader for the script at `path`, whose text is `source`.

    `siblings` maps the relative path of each sibling module to its source.
    """

    def __init__(self, path: Path, source: str) -> None:
        self.siblings = _read_siblings(source, path)
        self.package = f"_user_{compute_digest([str(path), source, self.siblings])}"
        self.modules = {self.package: ("__init__.py", "")}  # full name: (file, source)
        self.modules[f"{self.package}.__main__"] = (str(path), source)
        for key, text in self.siblings.items():
            for parent in Path(key).parents[:-1]:  # a namespace package has no __init__.py
                empty_module = (str(path.parent / parent / "__init__.py"), "")
                self.modules.setdefault(".".join([self.package, *parent.parts]), empty_module)
            name = key.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            self.modules[f"{self.package}.{name}"] = (str(path.parent / key), text)

    def install_hook(self) -> None:
        """Make the private package importable in this process."""
        if self.package not in sys.modules:
            sys.meta_path.insert(0, self)
            # No search path, so that only the modules in the digest can be imported.
            importlib.import_module(self.package).__path__ = []

    def run_script(self) -> dict[str, Any]:
        """Execute the script and return its globals, whose functions cloudpickle sends by value."""
        self.install_hook()
        return runpy.run_module(f"{self.package}.__main__", run_name="<run_path>", alter_sys=True)

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if fullname not in self.modules:
            return None
        file, _ = self.modules[fullname]
        return importlib.util.spec_from_file_location(fullname, file, loader=self)  # type: ignore[arg-type]

    def is_package(self, fullname: str) -> bool:
        return Path(self.modules[fullname][0]).name == "__init__.py"

    def get_source(self, fullname: str) -> str:
        return self.modules[fullname][1]

    def get_code(self, fullname: str) -> CodeType:
        file, source = self.modules[fullname]
        names = {Path(key).parts[0].removesuffix(".py") for key in self.siblings}
        tree = _ImportRewriter(self.package, names).visit(ast.parse(source, file))
        return compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
