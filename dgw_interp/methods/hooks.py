"""Telling a plug-in's override from a function of its own that shares a hook's name.

`Method` gained some hooks after plug-ins could already use their names. The loop called no such
function then, so a plug-in that has one for its own use calls it itself.
"""

import ast
import linecache
from collections.abc import Callable
from inspect import Signature, isroutine, signature, unwrap
from typing import Any

from dgw_interp.errors import DGWError, warn
from dgw_interp.methods.base import Method


def hook(method: Method, name: str) -> Callable[..., Any]:
    """The nearest definition of `name` that is meant for the loop, which calls it by position."""
    wanted = list(signature(getattr(Method, name)).parameters)[1:]
    kinds = [kind for kind in type(method).__mro__ if name in vars(kind)]
    for kind in kinds:
        if not isroutine(vars(kind)[name]):
            continue
        function = vars(kind)[name].__get__(method, type(method))
        given = signature(function)
        fits = _takes(given, len(wanted))
        if fits and list(given.parameters)[: len(wanted)] == wanted:
            return function
        theirs = f"{kind.__name__}.{name}({', '.join(given.parameters)})"
        ours = f"{name}({', '.join(['self', *wanted])})"
        if not _called_by_plugin(type(method), name):
            if fits:
                return function
            raise DGWError(
                f"{theirs} cannot be called as training calls it. Define it as {ours}, or rename "
                "it if it is not meant to override that."
            )
        if fits:
            warn(
                f"Training does not use {theirs}, which the plug-in calls for itself. If it is "
                f"meant as an override too, define it as {ours}; if not, rename it."
            )
    raise AssertionError(name)  # Method's own definition always fits.


def _takes(given: Signature, count: int) -> bool:
    try:
        given.bind(*range(count))
    except TypeError:
        return False
    return True


def _called_by_plugin(kind: type, name: str) -> bool:
    """Whether the files that define `kind` reach for `name`, other than inside its definitions."""
    plugged = (base for base in kind.__mro__ if not base.__module__.startswith("dgw_interp."))
    bases = (base for base in plugged if base not in Method.__mro__)
    values = (value for base in bases for value in vars(base).values() if isroutine(value))
    codes = {code for value in values if (code := getattr(unwrap(value), "__code__", None))}
    if any(name in code.co_names for code in codes if code.co_name != name):
        return True
    sources = ("".join(linecache.getlines(file)) for file in {code.co_filename for code in codes})
    return any(_mentions(ast.parse(source), name) for source in sources)


def _mentions(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.FunctionDef) and node.name == name:
        return False
    here = isinstance(node, ast.Attribute) and node.attr == name
    return here or any(_mentions(child, name) for child in ast.iter_child_nodes(node))
