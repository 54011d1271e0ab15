"""Parse a formula into its outcome and its terms, and find how wide it would expand."""

import ast
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from formulaic import SimpleFormula
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term, Token

from jaxstrat._base.errors import InputError
from jaxstrat.frames._formula import code as _code
from jaxstrat.frames._formula.expression import Expression
from jaxstrat.frames._formula.width import MAX_COLUMNS, too_wide
from jaxstrat.frames._table.messages import Notes, quote
from jaxstrat.frames._table.table import Table

INTERCEPT = "Intercept"
_MAX_PRODUCTS = 100_000  # formulaic forms every ordered product of a power, then drops repeats
_SHAPE = 'A formula has one outcome, a tilde, then the terms, such as "y ~ x + C(topic)".'
# The calls that must be terms by themselves.
_ALONE = {
    "offset": "An offset is added to the terms by itself, with any arithmetic inside it, as in "
    "offset(-2 * z).",
    "strata": "Add strata() to the terms by itself. For a slope in each stratum, write x:C(site).",
}
_CALLS = {
    "offset": "one argument",
    "strata": "one or more columns, unnamed",
    "Surv": "a time and an event, in that order and unnamed",
    "versus": "the names of the two columns of players",
}


class Terms(NamedTuple):
    """The right side. Each factor of `formula` is a constant, or the `text` of an expression.

    `baselines` are the arguments of strata(). With versus(a, b) there are only those two columns,
    as `sides`.
    """

    formula: SimpleFormula
    expressions: list[Expression]
    offsets: list[Expression]
    baselines: list[Expression]
    sides: tuple[str, ...] = ()

    @property
    def all_expressions(self) -> list[Expression]:
        return [*self.expressions, *self.offsets, *self.baselines]


class Left(NamedTuple):
    """The left side: an outcome, or the event and the time of `Surv(time, event)`."""

    outcome: Expression
    time: Expression | None = None


def parse(formula: str, table: Table, reserved: Iterable[str], notes: Notes) -> tuple[Left, Terms]:
    """The outcome and the terms. A `.` stands for the columns not in the outcome or `reserved`."""
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text, not a {type(formula).__name__}. {_SHAPE}")
    parser = DefaultFormulaParser(feature_flags={"twosided"})
    taken = {i for name in reserved for i in table.matches(name)}
    free = [name for i, name in enumerate(table.names) if name and i not in taken]
    try:
        safe = _with_aliases(formula, table)
        tree = parser.get_ast(safe)
        _count_terms(tree, len(free), notes)
        left = _left(tree, formula, table)
        used = {table.column(use.name).name for part in left if part for use in part.uses}
        _check_known(used, {table.names[i] for i in taken}, table)
        # The name in `. - name` must be a column's, and may be in another letter case.
        names = [token.token for token in tokenize(safe) if token.kind is Token.Kind.NAME]
        spelled = {table.column(_code.restore(name, "")).name: name for name in names}
        dot = [spelled.get(name, _as_term(name)) for name in free if name not in used]
        right = parser.get_terms(safe, context={"__formulaic_variables_available__": dot}).rhs
        _check_alone(safe, list(right))
        return left, _terms(list(right), table)
    except InputError:
        raise
    except Exception as error:  # formulaic's own, and Python's for the code inside a term
        reason = _code.restore(str(error).splitlines()[0].rstrip("."))
        raise InputError(f"Can't parse {quote(formula)}: {reason}. {_SHAPE}") from None


def _check_known(outcome: set[str], reserved: set[str], table: Table) -> None:
    """A column of the `outcome` may set weights if every row has it, and the label takes more."""
    for name in sorted(outcome & reserved):
        if outcome <= reserved or (table.column(name).distinct[0] < 0).any():
            raise InputError(
                f"Column {quote(name)} is the outcome, so it can't also set the weights or "
                "groups. Those need a column that is known without the label. If this one is, "
                "name in `dear` those that only the labeled rows have."
            )


def _as_term(name: str) -> str:
    return name if _code.is_plain(name) else _code.alias(name)


def _with_aliases(formula: str, table: Table) -> str:
    """The formula with an alias for each awkward name, since formulaic's own aliases collide."""
    code = [token.source_loc for token in tokenize(formula) if token.kind is Token.Kind.PYTHON]

    def replace(piece: re.Match[str]) -> str:
        if piece["quoted"]:
            is_code = any(start <= piece.start() <= end for start, end in code)
            return f" {(_code.alias if is_code else _as_term)(piece['quoted'])} "
        is_column = _code.is_keyword_column(piece["word"], table.names)
        return _code.alias(piece[0]) if is_column else piece[0]

    return _code.PIECE.sub(replace, formula)


def _expression(factor: Factor, table: Table, role: _code.Role = "value") -> Expression:
    """The `role` is that of a bare column."""
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        name = _code.restore(factor.expr, "")
        return Expression(name, [_code.Use(name, role)])
    code, uses, compared = _code.translate(factor.expr, table.names)
    return Expression(_code.restore(factor.expr), uses, code, compared)


def _arguments(factor: Factor, function: str, count: int | None = None) -> list[Factor] | None:
    """The arguments of a factor that is a call of `function`, or None if it is something else."""
    if factor.eval_method is not Factor.EvalMethod.PYTHON:
        return None
    call = ast.parse(factor.expr, mode="eval").body
    if not isinstance(call, ast.Call) or ast.unparse(call.func) != function:
        return None
    if not call.args or count not in (None, len(call.args)) or call.keywords:
        raise InputError(
            f"In {quote(_code.restore(factor.expr))}, {function} takes {_CALLS[function]}."
        )
    return [
        Factor(ast.unparse(node), eval_method="lookup" if type(node) is ast.Name else "python")
        for node in call.args
    ]


def _check_alone(formula: str, terms: Sequence[Term]) -> None:
    """formulaic would cross such a call with other terms, and drop one that is subtracted."""
    alone = {term.factors[0] for term in terms if len(term.factors) == 1}
    crossed = {factor for term in terms if len(term.factors) > 1 for factor in term.factors}
    for function, advice in _ALONE.items():
        kept = {ast.dump(ast.parse(f.expr)) for f in alone - crossed if _arguments(f, function)}
        for token in (token for token in tokenize(formula) if token.kind is Token.Kind.PYTHON):
            tree = ast.parse(token.token.strip())
            calls = [ast.unparse(n.func) for n in ast.walk(tree) if isinstance(n, ast.Call)]
            if calls.count(function) > (ast.dump(tree) in kept):
                raise InputError(f"Can't use {quote(_code.restore(token.token))} there. {advice}")


def _left(tree: Any, formula: str, table: Table) -> Left:
    sides = list(tree.args) if isinstance(tree, ASTNode) and tree.operator.symbol == "~" else []
    if len(sides) == 2 and isinstance(sides[0], ASTNode):
        # To formulaic, `y - x` and `y**2` are sets of terms, and both come to y.
        raise InputError(
            f"Can't find the outcome in {quote(formula)}. {_SHAPE} To compute the outcome, put "
            "the arithmetic inside I(), as in I(after - before) ~ x."
        )
    if len(sides) == 2 and sides[0].kind is not Token.Kind.VALUE:
        factor = sides[0].to_factor()
        parts = [_expression(f, table) for f in _arguments(factor, "Surv", 2) or [factor]]
        if all(part.uses for part in parts):
            return Left(*reversed(parts))
    raise InputError(f"Can't find the outcome in {quote(formula)}. {_SHAPE}")


def _sides(terms: Sequence[Term], table: Table) -> tuple[str, ...]:
    factors = [f for term in terms for f in term.factors if f.expr != "1"]
    if not (calls := [found for f in factors if (found := _arguments(f, "versus", 2))]):
        return ()
    sides = [_expression(factor, table) for factor in calls[0]]
    names = tuple(table.column(side.text).name for side in sides if side.code is None)
    if len(factors) > 1 or len(set(names)) < 2:
        raise InputError(
            "versus() takes two different columns of players, and goes with no other term, as in "
            '"winner ~ versus(model_a, model_b)".'
        )
    return names


def _terms(terms: Sequence[Term], table: Table) -> Terms:
    if sides := _sides(terms, table):
        return Terms(SimpleFormula([]), [], [], [], sides)
    inside = {term: _arguments(term.factors[0], "offset", 1) for term in terms}
    offsets = [_expression(found[0], table) for found in inside.values() if found]
    strata = {term: _arguments(term.factors[0], "strata") or [] for term in terms}
    baselines = [_expression(f, table, "levels") for found in strata.values() for f in found]
    terms = [term for term in terms if not inside[term] and not strata[term]]
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    constants = {f.expr for f in factors if f.eval_method is Factor.EvalMethod.LITERAL}
    expressions = {f: _expression(f, table) for f in factors if f.expr not in constants}
    # A column may be called 1, Intercept or log(x), and must not be taken for that term.
    others = {INTERCEPT, *constants, *(e.text for e in expressions.values() if e.code)}
    for factor, expression in expressions.items():
        if expression.code is None and expression.text in others:
            expressions[factor] = Expression(f"`{expression.text}`", expression.uses)
    lookups = {factor: Factor(expression.text) for factor, expression in expressions.items()}
    formula = SimpleFormula([Term(lookups.get(f, f) for f in term.factors) for term in terms])
    return Terms(formula, list(expressions.values()), offsets, baselines)


def _count_terms(node: Any, dot: int, notes: Notes) -> int:
    """A bound on the terms that a syntax tree expands to, found without expanding it."""
    if not isinstance(node, ASTNode):
        return 1
    symbol, counts = node.operator.symbol, [_count_terms(arg, dot, notes) for arg in node.args]
    match symbol, *node.args:
        case ":" | "*", Token() as first, Token() as second if first.token == second.token:
            _point_out_own_cross(first, symbol, _code.restore(second.token), "2", notes)
    if symbol == ".":
        count = dot
    elif symbol == ":":
        count = math.prod(counts)
    elif symbol == "*":
        count = sum(counts) + math.prod(counts)
    elif symbol in ("**", "^") and (power := str(list(node.args)[1])).isdigit():
        if counts[0] ** min(int(power), 20) > _MAX_PRODUCTS or int(power) > MAX_COLUMNS:
            raise too_wide(f"The power {power} in the formula forms too many products")
        if isinstance(base := next(iter(node.args)), Token):
            _point_out_own_cross(base, symbol, power, power, notes)
        count = sum(math.comb(counts[0], k) for k in range(1, int(power) + 1))
    else:
        count = counts[0] if symbol in ("-", "~") and len(counts) > 1 else sum(counts)
    if count > MAX_COLUMNS:
        raise too_wide(f"The formula expands to {count:,} terms or more")
    return count


def _point_out_own_cross(base: Token, symbol: str, right: str, power: str, notes: Notes) -> None:
    term = _code.restore(base.token)
    notes.caveats.append(
        f"In a formula, {term}{symbol}{right} crosses {term} with itself, which gives "
        f"{term} again. For the power, write I({term}**{power})."
    )
