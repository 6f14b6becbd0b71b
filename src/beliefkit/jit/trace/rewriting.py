"""Rewriting a function's source so that each of its branches and loops is a region.

Only the bounds of the regions are added. What is inside one is still the user's own code, run by Python.
"""

import ast
import copy
import dis
import functools
import linecache
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from beliefkit.jit.trace import regions
from beliefkit.jit.trace.recording import current, lazily
from beliefkit.jit.trace.values import is_conditional

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_UNSUPPORTED = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.ClassDef, ast.AsyncFunctionDef, ast.Match)
_INCIDENTAL = ("PUSH_NULL", "PRECALL", "RESUME", "NOP", "EXTENDED_ARG")
_CONSUMERS = ("sum", "min", "max")  # They take every item, and so may as well have a list.
_RESULT, _CODE = "__result__", "__ended__"  # Each loop has its own code, with a number added.


def _swapped(item: Any) -> Any:
    """A stand-in for one of NumPy's scalar types, which a dtype gives as it is."""
    return current().call.sandbox.swap(item) if type(item) is type and issubclass(item, np.generic) else item


def _empty_list(site: Hashable) -> Any:
    if site in current().strategy.avoided:
        return lazily("filtered").Filtered()
    made: list[Any] = []
    current().lists[id(made)] = made, site, set()
    return made


def _comprehension(items: Any, results: Callable[[Any], list[Any]], filters: bool, summed: bool) -> Any:
    if summed and type(items) is regions.Range:
        return regions.Terms(items, results)
    if filters or is_conditional(items):
        return lazily("filtered").comprehension(items, results)
    return [result for item, _ in regions.pairs(items) for result in results(item)]


HELPERS = {
    "__list__": _empty_list,
    "__comprehension__": _comprehension,
    "__region__": regions.region,
    "__function__": lambda function: lambda *args, **options: regions.region(function, *args, **options),
    "__repeat__": regions.repeat,
    "__iterate__": regions.iterate,
    "__read__": regions.read,
    "__returned__": regions.returned,
    "__same__": regions.same,
    "__item__": regions.item,
    "__caught__": lambda is_read: lazily("handlers").caught(is_read),
    "__swapped__": _swapped,
}


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if isinstance(node, _SCOPES[2:]):  # `:=` in a comprehension sets a variable outside it.
        yield from (child.target for child in ast.walk(node) if isinstance(child, ast.NamedExpr))
    for child in () if isinstance(node, _SCOPES) else ast.iter_child_nodes(node):
        yield from _in_scope(child)


def _stored(statements: list[Any]) -> set[str]:
    names = set()
    for node in (node for statement in statements for node in _in_scope(statement)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.split(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ExceptHandler) and node.name:
            names.add(node.name)
    return names


def _jumps(node: ast.AST, in_loop: bool = False) -> bool:
    """Whether control can leave the statement other than at its end."""
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
        return True
    if isinstance(node, ast.For | ast.While):
        return any(_jumps(child, True) for child in node.body) or any(_jumps(child, in_loop) for child in node.orelse)
    return not isinstance(node, _SCOPES) and any(_jumps(child, in_loop) for child in ast.iter_child_nodes(node))


def _template(source: str, at: ast.AST, **parts: Any) -> Any:
    """Statements placed at a node, in which each of these names is an expression or a list of statements."""

    class Filler(ast.NodeTransformer):
        def visit_Expr(self, node: Any) -> Any:
            return parts[node.value.id] if getattr(node.value, "id", "") in parts else self.generic_visit(node)

        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

    tree = ast.parse(source)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
    return Filler().visit(tree).body


class _Rewriter(ast.NodeTransformer):
    def __init__(self, first_parameter: str) -> None:
        self.first_parameter, self.in_loop, self.loops = first_parameter, False, 0
        self.variables: set[str] = set()

    def block(self, statements: list[Any]) -> list[Any]:
        visited = [self.visit(statement) for statement in statements]
        return [node for nodes in visited for node in (nodes if isinstance(nodes, list) else [nodes])]

    def function(self, node: ast.FunctionDef) -> None:
        outer, own = (self.variables, self.in_loop), _stored(node.body) | {_RESULT}
        declared = {name for child in node.body if isinstance(child, ast.Nonlocal) for name in child.names}
        self.variables, self.in_loop = self.variables | own, False
        node.body = _template(f"if False: {' = '.join(sorted(own - declared))} = None", node) + self.block(node.body)
        self.variables, self.in_loop = outer

    def _outlined(self, at: ast.AST, body: list[Any], parameter: str = "") -> list[Any]:
        names = {name for name in _stored(body) if not name.startswith(("__part__", _CODE))}
        declaration = f"nonlocal {', '.join(sorted(names))}" if names else "pass"
        return _template(f"def __part__({parameter}):\n {declaration}\n BODY", at, BODY=body)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.args = self.visit(node.args)
        self.function(node)
        node.decorator_list.append(_template("__function__", node)[0].value)
        return node

    def visit_If(self, node: ast.If) -> Any:
        if _jumps(node):
            return self.generic_visit(node)
        return self._outlined(node, [self.generic_visit(node)]) + _template("__region__(__part__)", node)

    def _loop(self, node: ast.For | ast.While, opening: list[Any], parameter: str, call: str, **parts: Any) -> Any:
        returns = any(_jumps(statement, True) for statement in node.body)
        outer, self.in_loop = self.in_loop, True
        body = opening + self.block(node.body) + _template(f"return {regions.NEXT}", node)
        self.in_loop, self.loops = outer, self.loops + 1
        code = f"{_CODE}{self.loops}"
        after = _template(f"if {code} == {regions.RETURN}: return __returned__({_RESULT})", node) if returns else []
        if node.orelse:
            after += _template(f"if {code} < {regions.BREAK}:\n BODY", node, BODY=node.orelse)
        return self._outlined(node, body, parameter) + _template(f"{code} = {call}", node, **parts) + self.block(after)

    def visit_While(self, node: ast.While) -> Any:
        opening = _template(f"if not TEST: return {regions.DONE}", node, TEST=self._test(node.test))
        return self._loop(node, opening, "", "__repeat__(__part__)")

    def visit_For(self, node: ast.For) -> Any:
        opening = _template("TARGET = __each__", node, TARGET=self.visit(node.target))
        call = f"__iterate__(ITEMS, __part__, {not isinstance(node.iter, ast.Call | ast.GeneratorExp)})"
        return self._loop(node, opening, "__each__", call, ITEMS=self.visit(node.iter))

    def _test(self, node: ast.expr) -> Any:
        return self.generic_visit(node) if isinstance(node, ast.BoolOp) else self.visit(node)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        names = (child for statement in node.body for child in ast.walk(statement) if isinstance(child, ast.Name))
        is_read = any(name.id == node.name for name in names)
        node.body = _template(f"__caught__({is_read})", node) + self.block(node.body)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        if node.attr != "type" or not isinstance(node.ctx, ast.Load):
            return node
        return _template("__swapped__(KIND)", node, KIND=node)[0].value

    def visit_Break(self, node: ast.Break) -> Any:
        return _template(f"return {regions.BREAK}", node)

    def visit_Continue(self, node: ast.Continue) -> Any:
        return _template(f"return {regions.NEXT}", node)

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) if node.value else ast.copy_location(ast.Constant(None), node)
        source = f"{_RESULT} = VALUE; return {regions.RETURN}" if self.in_loop else "return VALUE"
        return _template(source, node, VALUE=value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return _template("pass", node)
        return _template("TARGET = VALUE", node, TARGET=self.visit(node.target), VALUE=self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        name = getattr(node.target, "id", None)
        return [*(_template(f"{name} = __read__({name})", node) if name else []), self.generic_visit(node)]

    def visit_Name(self, node: ast.Name) -> Any:
        if isinstance(node.ctx, ast.Load) and node.id in self.variables - {_RESULT}:
            return _template("__read__(NAME)", node, NAME=node)[0].value
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        if getattr(node.func, "id", "") == "super" and not node.args:
            return _template(f"super(__class__, {self.first_parameter})", node)[0].value
        if (
            (name := getattr(node.func, "id", "")) in _CONSUMERS
            and node.args
            and isinstance(node.args[0], ast.GeneratorExp)
        ):
            items = node.args[0]
            node.args[0] = ast.copy_location(ast.ListComp(items.elt, items.generators), items)
            vars(node.args[0])["summed"] = name == "sum"
        return self.generic_visit(node)

    def visit_List(self, node: ast.List) -> Any:
        if node.elts or not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return _template(f"__list__({(node.lineno, node.col_offset)})", node)[0].value

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        """Each item gets a comprehension of its own, unless something in it may outlive that item."""
        shares = any(isinstance(child, ast.NamedExpr | ast.Lambda | ast.GeneratorExp) for child in ast.walk(node))
        self.generic_visit(node)
        if shares:
            return node
        first, filters = node.generators[0], any(generator.ifs for generator in node.generators)
        items, first.iter = first.iter, _template("(__each__,)", node)[0].value
        source = f"__comprehension__(ITEMS, lambda __each__: RESULTS, {filters}, {getattr(node, 'summed', False)})"
        return _template(source, node, ITEMS=items, RESULTS=node)[0].value

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or isinstance(node.slice, ast.Slice | ast.Tuple | ast.Constant):
            return node
        return _template("__item__(ITEMS, KEY)", node, ITEMS=node.value, KEY=node.slice)[0].value

    def visit_IfExp(self, node: ast.expr) -> Any:
        if any(isinstance(child, ast.NamedExpr) for child in ast.walk(self.generic_visit(node))):
            return node
        return _template("__region__(lambda: VALUE)", node, VALUE=node)[0].value

    visit_BoolOp = visit_IfExp

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return self.visit_IfExp(node)
        self.generic_visit(node)
        if not isinstance(node.ops[0], ast.Is | ast.IsNot):
            return node
        source = "__same__(A, B)" if isinstance(node.ops[0], ast.Is) else "__same__(A, B) ^ True"
        return _template(source, node, A=node.left, B=node.comparators[0])[0].value


def _compiled(node: Any, code: types.CodeType) -> types.CodeType:
    """The code of a function or lambda, with the free variables that the original has."""
    statement = node if isinstance(node, ast.FunctionDef) else ast.copy_location(ast.Expr(node), node)
    tree = _template(f"def outer({', '.join(code.co_freevars)}):\n BODY", node, BODY=[statement])
    module = compile(ast.fix_missing_locations(ast.Module(tree, [])), code.co_filename, "exec")
    outer = next(constant for constant in module.co_consts if isinstance(constant, types.CodeType))
    return [constant for constant in outer.co_consts if isinstance(constant, types.CodeType)][-1]


def _fingerprint(code: types.CodeType) -> list[Any]:
    """What the code does, apart from how a call is set up, which depends on the rest of its module."""
    found: list[Any] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            found.append(_fingerprint(step.argval))
        elif step.opname not in _INCIDENTAL:
            name = step.opname.replace("METHOD", "ATTR").replace("DEREF", "GLOBAL")
            found.append((name, None if step.opcode in dis.hasjrel or "FREE" in name else repr(step.argval)))
    return found


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> list[Any]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.Lambda)]


@functools.lru_cache(maxsize=512)
def rewritten(code: types.CodeType, filename: str) -> types.CodeType:
    """The code itself if its source cannot be found, is not what it was compiled from, or cannot be rewritten."""
    try:
        for node in _definitions("".join(linecache.getlines(filename))):
            if min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) != code.co_firstlineno:
                continue
            node = copy.deepcopy(node)
            if any(isinstance(child, _UNSUPPORTED) for child in ast.walk(node)):
                continue
            if isinstance(node, ast.FunctionDef):  # Under another name, so that a recursive call still finds a global.
                node.name, node.decorator_list, node.returns = "__rewritten__", [], None
            if _fingerprint(_compiled(node, code)) == _fingerprint(code):
                rewriter = _Rewriter(code.co_varnames[0] if code.co_argcount else "")
                rewriter.function(node) if isinstance(node, ast.FunctionDef) else rewriter.generic_visit(node)
                return _compiled(node, code).replace(co_name=code.co_name)
    except SyntaxError:
        pass
    return code
