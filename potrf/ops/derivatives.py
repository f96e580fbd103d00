"""Derivatives for an operator, in both modes and to any depth.

They sit where those of torch's own operators do: in a kernel at the dispatcher's Autograd key. So
each transform of torch.func, and torch.compile, meets them one level at a time. The formulas are
ordinary calls of operators, which the levels outside differentiate in their turn.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from potrf.ops.dispatch import Node, forward_mode_resumed, primal_of

Tensors = Sequence[Tensor]
Changes = Sequence[Tensor | None]  # for each tensor among the arguments; None where it has none
Wanted = Sequence[bool]
Results = Tensor | Tensors


@dataclasses.dataclass(frozen=True)
class Formulas:
    """For a function of some tensors and then options. Only its first result has derivatives."""

    keep: Callable[..., Tensors]  # (the tensors, *results), for the other two
    jvp: Callable[..., Tensor]  # (kept, the tensors' tangents, *options)
    vjp: Callable[..., Changes]  # (kept, the result's gradient, which are wanted, *options)


def total(*terms: Tensor | None) -> Tensor:
    """The sum of the terms that there are, of which there is at least one."""
    first, *rest = (each for each in terms if each is not None)
    return sum(rest, first)


def recorder(
    name: str, count: int, formulas: Formulas, marks_constants: bool = True
) -> Callable[..., Any]:
    """A function that takes results and the arguments that gave them, `count` tensors first, and
    returns the results with their derivatives.

    The results are made beforehand, as a node would hide their making from the outer levels.
    """

    def forward(ctx: Any, results: list[Tensor], *arguments: Any) -> Tensors:
        kept = formulas.keep(arguments[:count], *results)
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)
        if marks_constants and len(results) > 1:
            ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)
        ctx.options, ctx.others = arguments[count:], [None] * (len(results) - 1)
        return tuple(results)

    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Changes:
        with forward_mode_resumed():
            kept = [primal_of(each) for each in ctx.saved_tensors]
            return formulas.jvp(kept, tangents[:count], *ctx.options), *ctx.others

    def backward(ctx: Any, gradient: Tensor | None, *_: None) -> Changes:
        found: Changes = ()
        if gradient is not None:
            wanted = ctx.needs_input_grad[1 : 1 + count]
            found = formulas.vjp(ctx.saved_tensors, gradient, wanted, *ctx.options)
        return None, *found, *[None] * (len(ctx.needs_input_grad) - 1 - len(found))

    methods = {each.__name__: staticmethod(each) for each in (forward, jvp, backward)}
    node: Any = type(name, (Node,), methods)

    def record(results: Results, *arguments: object) -> Any:
        if isinstance(results, Tensor):
            return node.record([results], *arguments)[0]
        return node.record(list(results), *arguments)

    return record
