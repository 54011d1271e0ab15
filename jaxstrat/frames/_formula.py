"""Parse a formula, and find the columns that it uses and how wide it would expand."""

import ast
import builtins
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from formulaic import SimpleFormula
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from jaxstrat._base.errors import InputError
from jaxstrat.frames._messages import quote
from jaxstrat.frames._table import Table

MAX_COLUMNS = 1000
_MAX_PRODUCTS = 100_000  # formulaic forms every ordered product of a power, then drops repeats


def parse(formula: str, table: Table, reserved: Iterable[str]) -> tuple[Factor, SimpleFormula]:
    """The outcome and the terms. A `.` stands for the columns not in the outcome or `reserved`."""
    shape = 'A formula has one outcome, a tilde, then the terms, such as "y ~ x + C(topic)".'
    if not isinstance(formula, str):
        raise InputError(f"The formula must be text, not a {type(formula).__name__}. {shape}")
    parser = DefaultFormulaParser(feature_flags={"twosided"})
    taken = {i for name in reserved for i in table.matches(name)}
    free = [name for i, name in enumerate(table.names) if name and i not in taken]

    def terms(names: Sequence[str]) -> Any:
        return parser.get_terms(formula, context={"__formulaic_variables_available__": names})

    try:
        _count_terms(parser.get_ast(formula), len(free))
        sides = terms([])
        left = list(getattr(sides, "lhs", []))
        if len(left) != 1 or len(left[0].factors) != 1 or not variables(left[0].factors, table):
            raise InputError(f"Can't find the outcome in {quote(formula)}. {shape}")
        outcome = left[0].factors[0]
        used = {table.column(name).name for name in variables([outcome], table)}
        if clash := [table.names[i] for i in taken if table.names[i] in used]:
            raise InputError(
                f"Column {quote(clash[0])} is the outcome, so it can't also set the weights or "
                "groups. Those need a column that is known without the label."
            )
        right = terms([name for name in free if name not in used]).rhs
    except InputError:
        raise
    except Exception as error:  # formulaic's own, and Python's for the code inside a term
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Can't parse {quote(formula)}: {reason}. {shape}") from None
    return outcome, SimpleFormula(right)


def factors(terms: Iterable[Term]) -> list[Factor]:
    """The distinct factors of some terms, apart from constants."""
    found = (factor for term in terms for factor in term.factors)
    return list(dict.fromkeys(f for f in found if f.eval_method is not Factor.EvalMethod.LITERAL))


def variables(factors: Iterable[Factor], table: Table) -> dict[str, bool]:
    """The column names in some factors, and whether each appears only as `C(name)`."""
    uses = [use for factor in factors for use in _uses(factor, table)]
    return {name: (name, False) not in uses for name, _ in uses}


def _uses(factor: Factor, table: Table) -> Iterable[tuple[str, bool]]:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        yield factor.expr, False
        return
    aliases: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases))))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = [call.func for call in calls]
    arguments = [(ast.unparse(call.func), call.args[0]) for call in calls if call.args]
    for node in nodes:
        if isinstance(node, ast.Constant) and ("Q", node) in arguments:
            yield str(node.value), False
        elif isinstance(node, ast.Name) and node not in functions:
            name = aliases.get(node.id, node.id)
            if name in table.names or not (name in TRANSFORMS or hasattr(builtins, name)):
                yield name, ("C", node) in arguments


def _count_terms(node: Any, dot: int) -> int:
    """A bound on the terms that a syntax tree expands to, found without expanding it."""
    if not isinstance(node, ASTNode):
        return 1
    symbol, counts = node.operator.symbol, [_count_terms(arg, dot) for arg in node.args]
    if symbol == ".":
        count = dot
    elif symbol == ":":
        count = math.prod(counts)
    elif symbol == "*":
        count = sum(counts) + math.prod(counts)
    elif symbol in ("**", "^") and (power := str(list(node.args)[1])).isdigit():
        if counts[0] ** min(int(power), 20) > _MAX_PRODUCTS or int(power) > MAX_COLUMNS:
            raise _too_wide(f"The power {power} in the formula forms too many products")
        count = sum(math.comb(counts[0], k) for k in range(1, int(power) + 1))
    else:
        count = counts[0] if symbol in ("-", "~") and len(counts) > 1 else sum(counts)
    if count > MAX_COLUMNS:
        raise _too_wide(f"The formula expands to {count:,} terms or more")
    return count


def check_width(
    terms: Iterable[Term], levels: Mapping[Factor, int], widths: Mapping[Factor, int]
) -> None:
    """Refuse terms that make too many columns, given each factor's levels or own columns."""
    spanned: dict[frozenset[Factor], int] = {}
    for term in terms:
        numeric = [factor for factor in term.factors if factor in widths]
        coded = [factor for factor in term.factors if levels.get(factor, 0) > 1]
        width = math.prod(widths[factor] for factor in numeric)
        total = width * math.prod(levels[factor] for factor in coded)
        if total <= MAX_COLUMNS:
            # Terms share their lower-order parts, and each part is coded once.
            for size in range(len(coded) + 1):
                for part in itertools.combinations(coded, size):
                    columns = width * math.prod(levels[factor] - 1 for factor in part)
                    spanned[frozenset([*numeric, *part])] = columns
            total = sum(spanned.values())
        if total > MAX_COLUMNS:
            raise _too_wide(f"With {quote(term)}, the formula makes {total:,} columns or more")


def _too_wide(problem: str) -> InputError:
    return InputError(
        f"{problem}, and the limit is {MAX_COLUMNS:,} columns. Use fewer interactions or levels, "
        "or build the features yourself and call jaxstrat.fit."
    )
