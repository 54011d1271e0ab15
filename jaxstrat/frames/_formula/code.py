"""The Python code of one factor, such as `log(x)`: the columns that it reads, and how it is run."""

import ast
import builtins
import keyword
import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from jaxstrat.frames._formula.transforms import LIBRARY

# A piece of a formula: a string, a name between backticks, or a word.
PIECE = re.compile(
    r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`(?P<quoted>[^`]+)`|(?<![.\w])(?P<word>\w+)"""
)
_ALIAS = re.compile(r"_jaxstrat_((?:[0-9a-f]{2})+)_")
_GRAMMAR = {"and", "or", "not", "in", "is", "if", "else", "for", "True", "False", "None"}
_ARITHMETIC = ast.Add, ast.Sub, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow
_LOGICAL = {ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"}
_EQUALITY = {ast.Eq: "eq", ast.NotEq: "ne"}


Role = Literal["value", "levels", "text"]


class Use(NamedTuple):
    """A column, and what a factor wants of it: `C(name)` levels, and `name == "3.10"` text."""

    name: str
    role: Role = "value"


def alias(name: str) -> str:
    """An identifier that stands for this name alone, whatever characters it has."""
    return f"_jaxstrat_{name.encode().hex()}_"


def restore(text: str, quote: str = "`") -> str:
    """`text` with each alias turned back into its name."""
    return _ALIAS.sub(lambda found: quote + bytes.fromhex(found[1]).decode() + quote, text)


def is_plain(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def is_keyword_column(word: str | None, columns: Collection[str]) -> bool:
    """Whether a bare word, such as `class`, is reserved by Python but must mean the column."""
    return word in columns and keyword.iskeyword(word or "") and word not in _GRAMMAR


def translate(code: str, columns: Collection[str]) -> tuple[str, list[Use], list[tuple[Use, Any]]]:
    """An `Expression`'s `code`, `uses` and `compared`. The code reads `_rows_[0]` and so on."""
    tree = ast.parse(code)
    finder = _Columns(tree, columns)
    return ast.unparse(_Operations().visit(finder.visit(tree))), finder.uses, finder.compared


def _template(code: str, *parts: ast.AST) -> ast.Call:
    """The call `code`, with some more arguments."""
    call = ast.parse(code, mode="eval").body
    assert isinstance(call, ast.Call)
    call.args += parts  # type: ignore[arg-type]
    return call


class _Columns(ast.NodeTransformer):
    """Tells columns from functions by their place, so that `C(C)` has one of each."""

    def __init__(self, tree: ast.AST, columns: Collection[str]) -> None:
        self.columns = columns
        self.uses: list[Use] = []
        self.compared: list[tuple[Use, Any]] = []
        nodes = list(ast.walk(tree))
        self.parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self.bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.bound |= {
            node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
        }

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_column = node.id not in self.bound and not self._is_library(node)
        return self._read(restore(node.id, ""), node) if is_column else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name("Q"), args=[ast.Constant(name)]):
                return self._read(str(name), node)
        return self.generic_visit(node)

    def _is_library(self, node: ast.Name) -> bool:
        parent = self.parents[node]
        if isinstance(parent, ast.Call) and parent.func is node:
            return True
        if node.id not in LIBRARY and not hasattr(builtins, node.id):
            return False
        match parent:
            case ast.Attribute(attr=member) if node.id in ("np", "contr"):
                return hasattr(LIBRARY[node.id], member)
            case ast.Call(func=ast.Name("C"), args=[_, contrast, *_]) if contrast is node:
                return True
        return node.id not in self.columns

    def _read(self, name: str, node: ast.AST) -> ast.AST:
        use = Use(name)
        match self.parents[node]:
            case ast.Call(func=ast.Name("C"), args=[first, *_]) if first is node:
                use = Use(name, "levels")
            case ast.Compare() as comparison if any(
                map(_is_text, ast.iter_child_nodes(comparison))
            ):
                use = Use(name, "text")
            case ast.Call(func=ast.Attribute(attr="isin"), args=[_, among]) if _is_text(among):
                use = Use(name, "text")
            case ast.Attribute(attr="str"):
                use = Use(name, "text")
            case ast.Attribute(attr="isin" | "map" | "eq" | "ne") as method:
                if any(map(_is_text, getattr(self.parents[method], "args", []))):
                    use = Use(name, "text")
        if use not in self.uses:
            self.uses.append(use)
        self.compared += [(use, value) for value in self._sought(node)]
        return ast.parse(f"_rows_[{self.uses.index(use)}]", mode="eval").body

    def _sought(self, column: ast.AST) -> list[Any]:
        """The constants that a column is tested for being equal to."""
        others: list[ast.expr] = []
        match parent := self.parents[column]:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                others = [left, right]
            case ast.Attribute(attr="isin" | "eq" | "ne"):
                others = getattr(self.parents[parent], "args", [])
            case ast.Call(func=ast.Attribute(attr="isin"), args=arguments):
                others = arguments
        items = [item for other in others for item in getattr(other, "elts", [other])]
        return [item.value for item in items if isinstance(item, ast.Constant)]


def _is_text(node: ast.AST | None) -> bool:
    """Whether it is a string, a collection of strings, or a dict whose keys are strings."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return any(map(_is_text, items))
        case ast.Dict(keys):
            return any(map(_is_text, keys))
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


class _Operations(ast.NodeTransformer):
    """Numbers each call, so that it has a memory of its own, and replaces unsafe operators."""

    def __init__(self) -> None:
        self.calls = 0
        self.in_loop = False

    def generic_visit(self, node: ast.AST) -> ast.AST:
        outer = self.in_loop
        self.in_loop |= isinstance(node, ast.Lambda) or hasattr(node, "generators")
        visited = super().generic_visit(node)
        self.in_loop = outer
        return visited

    def visit_Call(self, node: ast.Call) -> ast.AST:
        reads_rows = "_rows_[" in ast.unparse(node)
        counts_rows = ast.unparse(node.func) == "len"
        self.generic_visit(node)
        self.calls += 1
        # A call in a loop runs many times, with other arguments, so it can't remember one result.
        number = None if self.in_loop else self.calls
        call = _template(f"_call_({number})", node.func, *node.args)
        call.keywords = node.keywords
        if self.in_loop or counts_rows or not reads_rows:
            return call
        return _template(f"_frozen_({number}, lambda: {ast.unparse(call)})")

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if name := _LOGICAL.get(type(node.op)):
            return _template(f"_logical_({name!r})", node.left, node.right)
        if isinstance(node.op, _ARITHMETIC):
            node.left, node.right = (_template("_count_()", n) for n in (node.left, node.right))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        sides, name = [node.left, *node.comparators], _EQUALITY.get(type(node.ops[0]))
        if name and len(sides) == 2 and all("_rows_[" in ast.unparse(side) for side in sides):
            return _template(f"_equality_({name!r})", *sides)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert):
            return _template("_not_()", node.operand)
        if isinstance(node.op, ast.USub):
            node.operand = _template("_count_()", node.operand)
        return node
