"""Reading mmdetection3d's and tianweiy's Python configs as data. Nothing in them is run."""

import ast
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcglm_ros.centerpoint.importers.settings import UNKNOWN, merged
from mcglm_ros.errors import InputError

MAX_ITEMS = 10_000
MAX_DEPTH = 16
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "dict": dict,
    "list": list,
    "tuple": list,
    "len": len,
    "int": int,
    "float": float,
    "round": round,
}


def _value(node: ast.expr | None, names: dict[str, Any]) -> Any:
    """Literals, names, indexing and arithmetic. Anything else is UNKNOWN, which is an error only if it is needed."""
    try:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names[name]
            case ast.List(items) | ast.Tuple(items):
                return [_value(item, names) for item in items]
            case ast.Set([ast.Set([inner])]):  # {{_base_.name}}
                return _value(inner, names)
            case ast.Dict(keys, values) if None not in keys:
                return {_value(key, names): _value(value, names) for key, value in zip(keys, values)}
            case ast.Attribute(owner, name):
                return _value(owner, names)[name]
            case ast.Subscript(owner, index):
                return _value(owner, names)[_value(index, names)]
            case ast.Slice(lower, upper, step):
                return slice(*(_value(part, names) for part in (lower, upper, step)))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](_value(operand, names))
            case ast.BinOp(left, op, right):
                a, b = _value(left, names), _value(right, names)
                if isinstance(a, int | float) and isinstance(b, int | float) and max(abs(a), abs(b)) < 1e15:
                    return _OPERATORS[type(op)](a, b)
                if isinstance(op, ast.Add) and len(a) + len(b) < MAX_ITEMS:
                    return a + b
            case ast.Call(ast.Name(name), args, keywords):
                options: dict[str, Any] = {}
                for keyword in keywords:
                    value = _value(keyword.value, names)
                    options |= {keyword.arg: value} if keyword.arg else value
                return _FUNCTIONS[name](*(_value(arg, names) for arg in args), **options)
    except (LookupError, TypeError, ValueError, ArithmeticError):
        pass
    return UNKNOWN


def _changed_names(statement: ast.stmt) -> set[str]:
    """The variables that a statement which we do not follow may alter."""
    names = set()
    for node in ast.walk(statement):
        target: ast.AST = node.func if isinstance(node, ast.Call) else node
        if isinstance(node, ast.Call) or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            while isinstance(target, ast.Attribute | ast.Subscript):
                target = target.value
            if isinstance(target, ast.Name):
                names.add(target.id)
    return names


def parse_config(source: str | bytes, folder: Path | None = None, depth: int = 0) -> dict[str, Any]:
    """`folder` is where `_base_` files are found. A config saved in a checkpoint has its bases merged in already."""
    if isinstance(source, str):
        source = re.sub(r"(?m)^[\w/.\\:-]+\.py$", "", source)  # old checkpoints put the file's path on the first line
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"the config is not valid Python: {error}") from error
    base: dict[str, Any] = {}
    names: dict[str, Any] = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("_base_")], value):
                files = _value(value, names)
                for name in (files if isinstance(files, list) else [files]) if folder else ():
                    assert folder is not None
                    if depth > MAX_DEPTH or not (path := folder / str(name)).is_file():
                        raise InputError(
                            f"the config's base {name} is missing or includes itself; give the config in its own tree"
                        )
                    base |= parse_config(path.read_bytes(), path.parent, depth + 1)
                names["_base_"] = base
            case ast.Assign([ast.Name(name)], value):
                names[name] = _value(value, names)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if all(isinstance(t, ast.Name) for t in targets):
                names |= {ast.unparse(target): _value(value, names) for target, value in zip(targets, values)}
            case ast.Assign([ast.Subscript(owner, key)], value) if isinstance(table := _value(owner, names), dict):
                table[str(_value(key, names))] = _value(value, names)
            case ast.Assign([ast.Attribute(owner, attribute)], value) if isinstance(
                table := _value(owner, names), dict
            ):
                table[attribute] = _value(value, names)
            case _:
                changed = _changed_names(statement)
                names |= dict.fromkeys(
                    (changed & names.keys()) | (base.keys() if "_base_" in changed else set()), UNKNOWN
                )
    names.pop("_base_", None)
    return merged(base, names)
