"""An operator of torch's, made from a kernel, its results' shapes and two derivative formulas."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from potrf.ops.derivatives import Formulas, Results, recorder
from potrf.ops.dispatch import are_plain, call_below_autograd, needs_gradient, untraced
from potrf.ops.plan_cache import once_loaded

LIBRARY = torch.library.Library("potrf", "FRAGMENT")
OPERATORS: list["Operator"] = []


class Operator:
    """Its arguments are batches of matrices, which broadcast, and then options.

    Its results start with a batch's dimensions, and may go on with any number of their own. The
    first has the batch that the arguments broadcast to. So has any other if it `broadcasts_all`,
    and if not, that has the first argument's. Its kernel may raise NotLoaded.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Results],
        shapes: Callable[..., Results],
        formulas: Formulas,
        waits: bool = False,
        broadcasts_all: bool = False,
    ) -> None:
        """torch.compile keeps an operator that `waits` for the GPU out of its CUDA graphs."""
        name = LIBRARY.define(schema, tags=[torch.Tag.cudagraph_unsafe] * waits)
        self.overload = getattr(torch.ops.potrf, name).default
        self.kernel, self.count = kernel, schema.partition("->")[0].count("Tensor ")
        self.broadcasts_all = broadcasts_all
        self.record = recorder(f"potrf_{name}", self.count, formulas)
        LIBRARY.impl(name, functools.partial(once_loaded, kernel), "CUDA")
        LIBRARY.impl(name, self.differentiate, "Autograd", with_keyset=True)
        torch.library.register_fake(self.overload, shapes, lib=LIBRARY)
        torch.library.register_vmap(self.overload, self.batch_rule, lib=LIBRARY)
        OPERATORS.append(self)

    def __call__(self, *arguments: Any) -> Any:
        """The dispatcher costs more than a small kernel, so a call avoids it where it can."""
        tensors = arguments[: self.count]
        if not are_plain(tensors):
            return self.overload(*arguments)
        results = once_loaded(self.kernel, *arguments)
        return self.record(results, *arguments) if needs_gradient(tensors) else results

    @untraced
    def differentiate(self, keys: object, *arguments: object) -> Any:
        return self.record(call_below_autograd(self.overload, keys, *arguments), *arguments)

    def batch_rule(self, _: object, dims: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
        """The mapped dimension goes in front of all those that broadcast."""
        mapped = list(zip(arguments[: self.count], dims, strict=False))
        rank = max(tensor.dim() + (dim is None) for tensor, dim in mapped)
        tensors = [
            tensor if dim is None else tensor.movedim(dim, 0)[:, *[None] * (rank - tensor.dim())]
            for tensor, dim in mapped
        ]
        results = self.overload(*tensors, *arguments[self.count :])
        if isinstance(results, Tensor) or self.broadcasts_all:
            return results, 0
        first, *others = results
        if dims[0] is None:
            return results, (0, *[None] * len(others))
        others = [each.flatten(0, rank - arguments[0].dim()) for each in others]
        return (first, *others), (0,) * len(results)
