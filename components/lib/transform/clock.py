"""Finding where the user's Python reads the clock. Tracing would make a constant of that time, and show nothing."""

import ast
import contextlib
from collections.abc import Iterator

from shapeline.components.lib.core.user_code import code_files, split_reference

_CLOCKS = ("now", "today", "utcnow", "time", "time_ns")


def _modules(reference: str) -> Iterator[tuple[str, ast.Module]]:
    for file in code_files(reference):
        # load_function reports it, with its line.
        with contextlib.suppress(SyntaxError):
            yield file.name, ast.parse(file.read_bytes())


def _last_name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _reads_clock(call: ast.Call) -> bool:
    if not call.args:
        return _last_name(call.func) in _CLOCKS
    is_now = isinstance(call.args[0], ast.Constant) and call.args[0].value in ("now", "today")
    return _last_name(call.func) == "now" or (is_now and _last_name(call.func) in ("datetime64", "Timestamp"))


def clock_reading(reference: str) -> str | None:
    """Find a call such as `date.today()` in the function, or in a function or constant that it uses. Give its place."""
    definitions: dict[str, list[tuple[str, ast.stmt]]] = {}
    for file, module in _modules(reference):
        for statement in module.body:
            names = [getattr(statement, "name", "")]
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                names = [n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
            for name in filter(None, names):
                definitions.setdefault(name, []).append((file, statement))
    used = definitions.pop(split_reference(reference)[1], [])
    for file, statement in used:
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and _reads_clock(node):
                return f"{file}, line {node.lineno}: {ast.unparse(node)}"
            used += definitions.pop(_last_name(node), [])
    return None
