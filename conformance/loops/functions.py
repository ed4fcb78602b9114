"""A framework's functions as syntax trees, and their code once nodes are replaced."""

import __future__

import ast
import inspect
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import CodeType

from conformance.loops.catalogue import FRAMEWORKS

Site = str  # names a node among all of a framework's

# They only report, so a change to them would pad the count of mutants that train the same.
_REPORTING = re.compile(
    r"logger\.|nvtx_|print\(|warnings\.|(self\.)?_?(check_|validate|format|get_pipeline_order)"
)
_NO_CODE = (ast.Assert, ast.Raise, ast.JoinedStr, ast.arguments, ast.pattern)


@dataclass(frozen=True, eq=False)
class Function:
    module: str
    file: Path
    owner: str | None  # its class
    tree: ast.FunctionDef

    def site(self, node: ast.AST) -> Site:
        span = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        return f"{self.file.stem} {type(node).__name__} {span}"

    @cached_property
    def nonlocal_lines(self) -> list[int]:
        return [node.lineno for node in ast.walk(self.tree) if isinstance(node, ast.Nonlocal)]

    def nodes(self) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each node of the body that bears on training, with its parent."""
        return _below(self.tree)

    def compiled(self, replaced: Callable[[Site, ast.AST], ast.AST]) -> tuple[str, CodeType]:
        """For `plant`. Inner nodes are replaced first."""
        site = self.site

        class Replacing(ast.NodeTransformer):
            def visit(self, node):
                self.generic_visit(node)
                return replaced(site(node), node) if hasattr(node, "lineno") else node

        tree = Replacing().visit(deepcopy(self.tree))
        module = ast.parse(f"class {self.owner}: pass" if self.owner else "")
        (module.body[0] if self.owner else module).body = [tree]
        for node in ast.walk(ast.fix_missing_locations(module)):
            if hasattr(node, "lineno"):  # a new node may hold an old one from further down
                node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
        flags = __future__.annotations.compiler_flag
        code = compile(module, str(self.file), "exec", flags, dont_inherit=True)
        for name in filter(None, (self.owner, tree.name)):
            code = next(c for c in code.co_consts if inspect.iscode(c) and c.co_name == name)
        return self.module, code


def _below(parent: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    for node in ast.iter_child_nodes(parent):
        skipped = (getattr(parent, name, None) for name in ("annotation", "returns"))
        if node in (*skipped, *getattr(parent, "decorator_list", ())) or isinstance(node, _NO_CODE):
            continue
        if not (isinstance(node, ast.Expr) and _REPORTING.match(ast.unparse(node))):
            yield node, parent
            yield from _below(node)


@cache
def functions_of(name: str) -> list[Function]:
    framework, found = FRAMEWORKS[name], {}
    for module in framework.modules:
        file = framework.folder / f"{module}.py"
        for top in ast.parse(file.read_bytes()).body:
            owner = top.name if isinstance(top, ast.ClassDef) else None
            for tree in top.body if owner else [top]:
                if isinstance(tree, ast.FunctionDef) and _is_wanted(tree):
                    function = Function(f"{framework.package}.{module}", file, owner, tree)
                    found[module, owner, tree.name] = function
    return list(found.values())


def _is_wanted(tree: ast.FunctionDef) -> bool:
    is_setter = any(getattr(each, "attr", None) == "setter" for each in tree.decorator_list)
    return not (is_setter or _REPORTING.match(tree.name))
