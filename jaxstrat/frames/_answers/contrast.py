"""From text such as "a - b" to a function of the coefficients. The text is never run as code."""

import ast
import difflib
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxstrat._base.errors import InputError
from jaxstrat._base.types import Array, PyTree
from jaxstrat._numerics.arrays import flatten
from jaxstrat._results.fit import Fit
from jaxstrat.frames._answers.estimates import Answers, gain, variance_from_labels_alone
from jaxstrat.frames._table.messages import listing, quote

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_HYPHENATED = re.compile(r"[\w.]+(-[\w.]+)+")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Eq: operator.sub,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_SHAPE = 'Join coefficients and numbers by + - * / ( ) and at most one =, as in "a - 2 * b = 1".'


def estimate_contrasts(fit: Fit, given: Any, zeros: Sequence[str] | None = None) -> Answers:
    """`given` is one contrast, a list of them, or a mapping from a name for each.

    If the coefficients are of players, `zeros` name any references, whose coefficients are 0.
    """
    texts = list(given.values()) if isinstance(given, Mapping) else given
    texts = [texts] if isinstance(texts, str) else texts
    if not isinstance(texts, Sequence) or not texts or not all(isinstance(t, str) for t in texts):
        raise InputError(
            f'A contrast is text, such as "a - b". Give one, or a list or dict of them, not '
            f"{given!r}. For a function of the parameters, use `estimate`."
        )
    hyphenated = zeros is not None or any(map(_HYPHENATED.fullmatch, fit.names))
    zeros = zeros or []
    trees = [_parse(text, [*fit.names, *zeros], hyphenated) for text in texts]

    def values(params: PyTree) -> jax.Array:
        coef = jnp.pad(jnp.asarray(flatten(params)), (0, len(zeros)))
        return jnp.stack([_evaluate(tree, coef) for tree in trees])

    if all(map(_is_linear, trees)):
        # The imaginary parts carry the slope along each coefficient.
        p = len(fit.coef)
        coef = np.pad(fit.coef[:, None] + 1j * np.eye(p), ((0, len(zeros)), (0, 0)))
        with np.errstate(all="ignore"):
            found = np.array([_evaluate(tree, coef) for tree in trees])
        estimate = fit._from_tangent(found.real[:, 0], found.imag)
    else:
        estimate = fit.estimate(values)
    for text, value in zip(texts, estimate.value, strict=True):
        if not abs(value) < float("inf"):
            raise InputError(f"The contrast {quote(text)} is {value}: it divides by 0.")
    keys = pd.DataFrame({"term": list(given) if isinstance(given, Mapping) else texts})
    alone = variance_from_labels_alone(fit, estimate._jacobian)
    return Answers(keys, estimate, gain(alone, estimate))


def _parse(text: str, names: Sequence[str], hyphenated: bool) -> ast.expr:
    """A tree in which coefficient j is called `_j`. Where several names fit, the longest wins.

    If names may be `hyphenated`, then "claude-2" is no difference, but a name that isn't there.
    """
    spelled = {f"`{name}`": j for j, name in enumerate(names)}
    spelled |= {name: j for j, name in enumerate(names) if not re.fullmatch(_NUMBER, name)}
    known = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True)))
    piece = re.compile(rf"\s*(?:({known})(?![\w.:\[])|({_NUMBER})(?![\w.:\[])|(==?|[-+*/()]))\s*")
    code, position = [], 0
    while position < len(text):
        if not (found := piece.match(text, position)):
            raise _unknown(text, text[position:].strip(), names)
        name, number, symbol = found.groups()
        if number in names:
            raise InputError(
                f"In the contrast {quote(text)}, {number} may be a number or a name. Write "
                f"`{number}` between backticks for the name, or {float(number):e} for the number."
            )
        if hyphenated and symbol == "-" and (word := _joined(text, found.start(3), names)):
            raise InputError(f"{_unknown(text, word, names)} To subtract, put spaces around -.")
        code.append(f"_{spelled[name]}" if name else number or symbol.replace("==", "="))
        position = found.end()
    try:
        tree = ast.parse(" ".join(code).replace("=", "=="), mode="eval").body
    except SyntaxError:
        raise InputError(f"Can't parse the contrast {quote(text)}. {_SHAPE}") from None
    nodes = list(ast.walk(tree))
    if code.count("=") > isinstance(tree, ast.Compare) or any(
        isinstance(node, ast.Call | ast.Tuple) for node in nodes
    ):
        raise InputError(f"Can't parse the contrast {quote(text)}. {_SHAPE}")
    if not any(isinstance(node, ast.Name) for node in nodes):
        raise InputError(
            f"The contrast {quote(text)} names no coefficient. They are {listing(names, 12)}."
        )
    return tree


def _joined(text: str, at: int, names: Sequence[str]) -> str | None:
    """The word around a hyphen, unless the whole text is just two names with that between them."""
    before, after = re.search(r"[\w.-]*\w$", text[:at]), re.match(r"\w[\w.-]*", text[at + 1 :])
    is_pair = text[:at].strip() in names and text[at + 1 :].strip() in names
    return f"{before[0]}-{after[0]}" if before and after and not is_pair else None


def _unknown(text: str, rest: str, names: Sequence[str]) -> InputError:
    word = re.split(r"\s[-+*/=]", rest)[0]
    near = difflib.get_close_matches(word, names, n=1, cutoff=0.4)
    return InputError(
        f"In the contrast {quote(text)}, {quote(word)} is no coefficient. "
        + (f"Did you mean {quote(near[0])}?" if near else f"They are {listing(names, 12)}.")
    )


def _is_linear(tree: ast.expr) -> bool:
    def varies(node: ast.expr) -> bool:
        return any(isinstance(part, ast.Name) for part in ast.walk(node))

    for node in ast.walk(tree):
        match node:
            case ast.BinOp(left, ast.Mult(), right) if varies(left) and varies(right):
                return False
            case ast.BinOp(_, ast.Div(), right) if varies(right):
                return False
    return True


def _evaluate(node: ast.expr, coef: Array) -> Array:
    match node:
        case ast.Name(name):
            return coef[int(name[1:])]
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_evaluate(operand, coef))
        case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
            return _OPERATORS[type(symbol)](_evaluate(left, coef), _evaluate(right, coef))
    return np.float64(ast.literal_eval(node))
