"""The range of a formula with no branches over a wide interval.

A ball around e^[0, 100] holds negative numbers. So here each end is kept apart, as a ball's edge.
"""

from flint import arb

from gelcvx.expressions import balls
from gelcvx.expressions.graph import Node, Number, X, walk

Range = tuple[arb, arb]


def sign_on(formula: Node, low: Number, high: Number) -> int:
    """±1 if the formula is proved to have that sign throughout [low, high], else 0."""
    ranges: dict[Node, Range] = {}
    for node in walk(formula):
        values = [balls.ball(low), balls.ball(high)] if node is X else _extremes(node, ranges)
        if not all(value.is_finite() for value in values):
            return 0
        ranges[node] = min(v.lower() for v in values), max(v.upper() for v in values)
    least, greatest = ranges[formula]
    return 1 if least > 0 else -1 if greatest < 0 else 0


def _extremes(node: Node, ranges: dict[Node, Range]) -> list[arb]:
    """Values among which are the least and the greatest of one operation."""
    if node.op == "const":
        return [balls.ball(node.data[0])]
    args = [list(ranges[arg]) for arg in node.args]
    if node.op == "mul":
        return [u * w for u in args[0] for w in args[1]]
    low, high = args[0]
    if node.op == "pow" and low <= 0 <= high:
        if node.data[0].denominator > 1:  # the base of a root is known not to be negative
            args[0][0] = arb(0)
        args[0].append(arb(0))
    elif node.op == "xlogx":
        turn = arb(-1).exp()
        args[0] = [max(low, arb(0)), high, *([] if low > turn or high < turn else [turn])]
    return balls.apply(node, args)
