"""Find the indices in a traced program: the fewest numbers at which its linear part can be cut."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable

from jax.extend.core import Jaxpr, Var

from jaxstrat._jax.jaxprs import downstream, operands, shape_of
from jaxstrat.models._indices.forms import keeps_linear

Room = dict[Hashable, dict[Hashable, float]]


def narrowest_cut(program: Jaxpr, theta: Var) -> list[Var]:
    """Variables that are affine in θ, and lie on every path from it to the result.

    In `y * z - softplus(z)`, both `z` and `y * z` are affine, and `z` alone will do. So this is a
    minimum cut, with each variable's size as its capacity. Of equal cuts it is the earliest, which
    is the least likely to depend on the label.
    """
    moving, linear = downstream(program, [theta]), {theta: None}
    room: Room = defaultdict(lambda: defaultdict(float))
    room["source"]["in", theta] = math.inf
    for equation in program.eqns:
        read = [v for v in operands(equation) if v in moving]
        stays = read and all(v in linear for v in read) and keeps_linear(equation, moving)
        linear.update(dict.fromkeys(equation.outvars if stays else ()))
        onward = [("in", v) for v in equation.outvars] if stays else ["sink"]
        for v in (v for v in read if v in linear):
            room["out", v].update(dict.fromkeys(onward, math.inf))
    for v in linear:
        room["in", v]["out", v] = math.prod(shape_of(v))
        if any(v is result for result in program.outvars):
            room["out", v]["sink"] = math.inf

    while "sink" in (reached := _reachable(room)):
        _fill(room, reached)
    return [v for v in linear if ("in", v) in reached and ("out", v) not in reached]


def _reachable(room: Room) -> dict[Hashable, Hashable]:
    """Each node that more could flow to, and the one before it on a shortest path."""
    before: dict[Hashable, Hashable] = {"source": None}
    waiting = deque(before)
    while waiting:
        node = waiting.popleft()
        new = [other for other, left in room[node].items() if left > 0 and other not in before]
        before.update(dict.fromkeys(new, node))
        waiting.extend(new)
    return before


def _fill(room: Room, before: dict[Hashable, Hashable]) -> None:
    """Send as much as the path to the sink can take."""
    node: Hashable = "sink"
    path = []
    while node != "source":
        path.append((before[node], node))
        node = before[node]
    flow = min(room[a][b] for a, b in path)
    for a, b in path:
        room[a][b] -= flow
        room[b][a] += flow
