"""One step of any rule, for a number in a kernel or for a whole array."""

from schuss.elementwise import Value, maximum, minimum
from schuss.jit import inline
from schuss.rules import Clock, Memory, Rule

Limits = tuple[Value, Value] | None


@inline
def clip(x: Value, limits: Limits) -> Value:
    if limits is None:
        return x
    return minimum(maximum(x, limits[0]), limits[1])


@inline
def look_ahead(rule: Rule, x: Value, memory: Memory, limits: Limits) -> Value:
    """Where the rule takes its next gradient."""
    return clip(x + rule.ahead(memory), limits)


@inline
def advance(
    rule: Rule, x: Value, gradient: Value, memory: Memory, rate: float, clock: Clock, limits: Limits
) -> tuple[Value, Memory]:
    """The next x and memory. ``clock`` has already ticked for this step."""
    move, remembered = rule.step(gradient, memory, rate, clock)
    if limits is None:
        return x + move, remembered
    landed = clip(x + move, limits)
    return landed, rule.moved(remembered, landed - x)
