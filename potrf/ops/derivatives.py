"""Derivatives for an operator, in both modes and to any depth.

They sit where those of torch's own operators do: in a kernel at the dispatcher's Autograd key. So
each transform of torch.func, and torch.compile, meets them one level at a time. The formulas are
ordinary torch code, which the levels outside differentiate in their turn.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from potrf.ops.dispatch import Node, call_below_autograd, forward_mode_resumed, primal_of, untraced

Tensors = Sequence[Tensor]
Changes = Sequence[Tensor | None]  # for each argument or each result; None where it has none


@dataclasses.dataclass(frozen=True)
class Formulas:
    """For an operator that returns a tuple of tensors."""

    keep: Callable[[Sequence[Any], Tensors], Tensors]  # of the arguments and results, for the rest
    jvp: Callable[[Tensors, Tensors], Changes]  # from the arguments' tangents to the results'
    vjp: Callable[[Tensors, Tensors], Changes]  # from the results' gradients to the arguments'


def register_derivatives(library: torch.library.Library, operator: Any, formulas: Formulas) -> None:
    def forward(ctx: Any, results: list[Tensor], *arguments: object) -> Tensors:
        kept = formulas.keep(arguments, results)
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)
        return tuple(results)

    def jvp(ctx: Any, _: None, *tangents: Tensor) -> Changes:
        with forward_mode_resumed():
            return formulas.jvp([primal_of(each) for each in ctx.saved_tensors], tangents)

    def backward(ctx: Any, *gradients: Tensor) -> Changes:
        found = None, *formulas.vjp(ctx.saved_tensors, gradients)
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))

    methods = {each.__name__: staticmethod(each) for each in (forward, jvp, backward)}
    node: Any = type(operator.name().replace("::", "_"), (Node,), methods)

    def differentiate(keys: object, *arguments: object) -> Any:
        # The results come first, as a node would hide their making from the outer levels.
        return node.record(list(call_below_autograd(operator, keys, *arguments)), *arguments)

    library.impl(operator, untraced(differentiate), "Autograd", with_keyset=True)
