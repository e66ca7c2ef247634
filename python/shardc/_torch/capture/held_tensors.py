"""Gives a model fake tensors in the place of its weights, however it reaches them.

Export would do that only for a module's own table of parameters, and make a constant of the same
tensor in a list or a closure. So export gets a flat list of stand-ins, and never sees the model.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from shardc._core.errors import Error
from shardc._torch import compat
from shardc._torch.capture.python_state import Snapshot
from shardc._torch.capture.views import Geometry, find_view_steps
from shardc._torch.compat import pytree
from shardc._torch.nodes import storage_of
from shardc._torch.plans.weights import Weight, find_weights
from shardc._torch.source_lines import current_line

_IN_PLACE_OPERATORS = {
    f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow")
} | {"__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__", "__setitem__"}


def refuse_change(name: str) -> Error:
    return Error(f"the model changes '{name}', which only a buffer may be")


class HeldTensors:
    """A module's weights, and the other tensors that its model can reach, by `id`."""

    def __init__(self, module: nn.Module | None, state: Snapshot) -> None:
        self.weights = find_weights(module)
        self.reachable, self._arrays = state.tensors, state.arrays
        self._by_storage: dict[StorageWeakRef, list[Weight]] = defaultdict(list)
        for weight in self.weights:
            _check_plain(weight)
            self._by_storage[storage_of(weight.tensor)].append(weight)
        # The weight that each tensor is, or is a view of.
        self.owners = {id(weight.tensor): weight for weight in self.weights}
        for key, (tensor, path) in self.reachable.items():
            if not self.is_constant(tensor):
                continue
            if owner := self.find_owner(tensor):
                self.owners[key] = owner
            elif tensor.is_meta:  # It has no values to be a constant with.
                self.owners[key] = Weight("constant", tensor, [path])
                self.weights.append(self.owners[key])
        self._slots = [
            (table, name, self.owners[id(tensor)])
            for part in (module.modules() if module is not None else ())
            for table in compat.weight_tables(part)
            for name, tensor in table.items()
            if id(tensor) in self.owners
        ]

    def find_owner(self, tensor: Tensor) -> Weight | None:
        """A weight that shares memory with `tensor`: if possible, one that contains it."""
        found = self._overlapping(tensor)
        return min(found, key=lambda x: _steps(x.tensor, tensor) is None, default=None)

    def is_constant(self, tensor: Tensor) -> bool:
        return id(tensor) not in self.owners and _is_plain(tensor)

    def check_unshared(self, written: Weight) -> None:
        if (geometry := Geometry.of(written.tensor)) != geometry.without_repeats():
            raise Error(f"the model writes to {written}, so it cannot be an expanded tensor")
        for other in self._overlapping(written.tensor):
            if other is not written:
                raise Error(
                    f"the model writes to {written}, so it cannot share memory with {other}"
                )

        if path := self.find_array(written.tensor):
            raise Error(f"the model writes to {written}, so it cannot share memory with '{path}'")

    def check_no_array_aliases(self, constants: Collection[Tensor]) -> None:
        """`torch.from_numpy` gives a weight another storage, and so makes it a constant."""
        used = set(map(self.find_array, constants)) - {None}
        for weight in self.weights if used else ():
            if (path := self.find_array(weight.tensor)) in used:
                raise Error(f"the model reaches {weight} through the NumPy array '{path}'")

    def find_array(self, tensor: Tensor) -> str | None:
        """The path of a NumPy array that shares memory with `tensor`."""
        if not self._arrays or not tensor.is_cpu or not _is_plain(tensor):
            return None
        ours = tensor.detach().unsqueeze(-1).view(torch.uint8).numpy()
        return next(
            (path for array, path in self._arrays if np.may_share_memory(array, ours)), None
        )

    @contextmanager
    def replaced_by(
        self, fakes: Mapping[Weight, Tensor], compute_dtype: torch.dtype | None
    ) -> Iterator["Substitution"]:
        """A buffer that is given another shape or dtype meanwhile keeps that, as Python state.

        A value of `compute_dtype` is cast to its buffer's dtype, since the model did not choose it.
        """
        slots = [slot for slot in self._slots if _get(*slot[:2]) is slot[2].tensor]
        substitution = Substitution(self, fakes)
        for table, name, weight in slots:
            table[name] = fakes[weight]
        try:
            with substitution:
                yield substitution
        finally:
            found = [(weight, _get(table, name)) for table, name, weight in slots]
            for (table, name, weight), (_, new) in zip(slots, found, strict=True):
                if weight.role == "parameter" or _can_hold(fakes[weight], new, compute_dtype):
                    table[name] = weight.tensor
        for weight, new in found:
            if new is fakes[weight] or new is weight.tensor:
                continue
            if weight.role == "parameter":
                raise refuse_change(weight.name)
            if _can_hold(fakes[weight], new, compute_dtype):
                if weight in substitution.reached or sum(x is weight for x, _ in found) > 1:
                    raise Error(f"the model assigns to {weight}, which has other names too")
                value, dtype = substitution.replace(new), fakes[weight].dtype
                substitution.assigned[weight] = value if value.dtype == dtype else value.to(dtype)

    def _overlapping(self, tensor: Tensor) -> list[Weight]:
        return [
            x for x in self._by_storage.get(storage_of(tensor), ()) if _overlap(x.tensor, tensor)
        ]


class Substitution(TorchFunctionMode):
    """Replaces the weights that a model reaches other than as attributes of their modules."""

    def __init__(self, held: HeldTensors, fakes: Mapping[Weight, Tensor]) -> None:
        super().__init__()
        self._held, self._fakes = held, fakes
        self._meta_stand_in = next((x.device for w, x in fakes.items() if w.tensor.is_meta), None)
        self._with_grad = {id(x): w for w, x in fakes.items() if _has_grad(w.tensor)}
        self.reached: set[Weight] = set()
        # After the call, the new value of each buffer that was assigned.
        self.assigned: dict[Weight, Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        if any(map(self._needs_replacing, _leaves([*args, *kwargs.values()]))):
            # An op on constants alone would really run, and change the model.
            for written in _written_arguments(func, args, kwargs):
                if id(written) in self._held.reachable and id(written) not in self._held.owners:
                    raise refuse_change(self._held.reachable[id(written)][1])
            args, kwargs = pytree.tree_map(self.replace, (args, kwargs), is_leaf=_is_size)
        if getattr(func, "__self__", None) is Tensor.grad and id(args[0]) in self._with_grad:
            raise Error(
                f"{current_line()}: the model uses the .grad of {self._with_grad[id(args[0])]}, "
                "which a program does not have"
            )
        return func(*args, **kwargs)

    def _needs_replacing(self, x: object) -> bool:
        return id(x) in self._held.reachable or id(x) in self._held.owners or self._is_meta(x)

    def _is_meta(self, x: object) -> bool:
        return bool(self._meta_stand_in) and type(x) in (str, torch.device) and str(x) == "meta"

    def replace(self, x: Any) -> Any:
        if type(x) is slice:
            return slice(*map(self.replace, (x.start, x.stop, x.step)))
        if (weight := self._held.owners.get(id(x))) is None:
            return self._meta_stand_in if self._is_meta(x) else x
        self.reached.add(weight)
        fake = self._fakes[weight]
        if x is weight.tensor:
            return fake
        with compat.untraced():
            steps, has_gradient = _steps(weight.tensor, x), _passes_gradient(x, weight.tensor)
        if steps is None:
            raise Error(
                f"{current_line()}: '{self._held.reachable[id(x)][1]}' shares memory with "
                f"{weight}, but is not a part of it"
            )
        for op, arguments in steps:
            fake = op(fake, *arguments)
        return fake if has_gradient else fake.detach()


def check_constants(
    constants: Collection[Tensor], held: HeldTensors, grad_sources: Collection[Tensor]
) -> None:
    """Refuses the constants of a graph that are tied to a weight in a way that it has lost."""
    for tensor in constants:
        known = held.reachable.get(id(tensor))
        what = f"'{known[1]}'" if known else "a tensor"
        if isinstance(tensor, compat.FakeTensor):
            raise Error(f"the model uses {what}, which an earlier trace has left without values")
        if _is_plain(tensor) and (owner := held.find_owner(tensor)):
            raise Error(f"the model reaches {owner} in a way that cannot be traced")
        if sources := _leaves_behind(tensor) & set(map(id, grad_sources)) & held.owners.keys():
            raise Error(
                f"{what} was computed from {held.owners[min(sources)]} before the call, so a "
                "program has no gradient through it: compute it in the call, or detach it"
            )


def _leaves_behind(tensor: Tensor) -> set[int]:
    """The `id` of each tensor that autograd would give a gradient to."""
    pending = [tensor.grad_fn] if tensor.grad_fn else []
    seen = set(pending)
    while pending:
        new = {node for node, _ in pending.pop().next_functions if node is not None} - seen
        seen |= new
        pending += new
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _leaves(values: Any) -> Iterator[object]:
    for value in values:
        if type(value) in (list, tuple):
            yield from _leaves(value)
        elif type(value) is slice:
            yield from (value.start, value.stop, value.step)
        else:
            yield value


def _is_size(value: object) -> bool:
    return isinstance(value, torch.Size)


def _written_arguments(
    func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[object]:
    name = getattr(func, "__name__", "").partition(".")[0]
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    if is_in_place or name in _IN_PLACE_OPERATORS or kwargs.get("inplace"):
        yield from _leaves(args[:1])
    yield from _leaves([kwargs.get("out")])


def _get(table: Any, name: str) -> Any:
    return table[name] if name in table else None  # noqa: SIM401 - TorchScript's tables lack `get`.


def _has_grad(tensor: Tensor) -> bool:
    with compat.untraced():
        return tensor.is_leaf and tensor.grad is not None


def _can_hold(old: Tensor, new: object, compute_dtype: torch.dtype | None) -> bool:
    dtypes = (old.dtype, compute_dtype) if old.is_floating_point() else (old.dtype,)
    if not isinstance(new, Tensor) or new.dtype not in dtypes:
        return False
    return all(type(size) is int for size in new.shape) and new.shape == old.shape


def _is_plain(x: Tensor) -> bool:
    is_wrapper = type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return not (is_wrapper or nn.parameter.is_lazy(x) or x.layout != torch.strided or x.is_nested)


def _check_plain(weight: Weight) -> None:
    if nn.parameter.is_lazy(weight.tensor):
        raise Error(f"{weight} has no shape yet: call the model once before compiling it")
    if not _is_plain(weight.tensor):
        raise Error(f"{weight} must be a plain, dense tensor")


def _overlap(a: Tensor, b: Tensor) -> bool:
    (a_start, a_end), (b_start, b_end) = (
        (Geometry.of(x).offset * x.itemsize, Geometry.of(x).end * x.itemsize) for x in (a, b)
    )
    return bool(a.numel() and b.numel()) and max(a_start, b_start) < min(a_end, b_end)


def _steps(weight: Tensor, view: Tensor) -> Any:
    is_alike = weight.dtype == view.dtype
    return find_view_steps(Geometry.of(weight), Geometry.of(view)) if is_alike else None


def _passes_gradient(view: Tensor, weight: Tensor) -> bool:
    """Not if it comes from `.data` or `detach`, or was made under `no_grad`."""
    return compat.base_of(view) is weight and (view.grad_fn is not None or not view.requires_grad)
