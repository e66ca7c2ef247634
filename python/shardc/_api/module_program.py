"""A program that `compile_module` made. It needs neither PyTorch nor JAX."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardc._api.program import Program
from shardc._core.errors import Error
from shardc._jax.signature import Signature, name_argument
from shardc._jax.trees import Path, fill_outline, list_leaves
from shardc._runtime.executable import Executable, TensorInfo
from shardc._runtime.frameworks import NUMPY, numpy_dtype
from shardc._runtime.launch import Launch


class ModuleProgram(Program):
    def __init__(
        self,
        executable: Executable,
        signature: Signature,
        launch: Launch,
        entry: str | None = None,
        template: tuple[Any, Mapping[int | str, Any]] | None = None,
    ) -> None:
        """`template` has the classes of the results, which a saved program lacks."""
        self._signature, self._template = signature, template
        super().__init__(executable, launch, entry, NUMPY)

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self._turn():
            with self._instance.refusing_on_error():
                inputs = self._flatten(args, kwargs)
            outputs = self._instance.run(self._entry, inputs)
        if inputs and _is_pytorch(inputs[0]):
            from shardc._core.history import attach_history
            from shardc._runtime.tensors import find_device

            outputs = [x.to(find_device(inputs)) for x in attach_history(outputs, inputs)]
        signature, get = self._signature, outputs.__getitem__
        if self._template:
            results, grads = (
                sys.modules["jax"].tree.map(get, self._template[0]),
                {key: sys.modules["jax"].tree.map(get, x) for key, x in self._template[1].items()},
            )
        else:
            grads = {key: fill_outline(outline, get) for key, outline in self._gradients}
            flat = tuple(outputs[: self._result_count])
            plain = flat[0] if len(flat) == 1 else flat
            results = fill_outline(signature.result, get) if signature.leaves else plain
        return (results, grads) if self._gradients else results

    def _choose_entry(self, name: str | None) -> None:
        super()._choose_entry(name)
        self._gradients = self._signature.gradients
        if self._signature.separates_gradients:
            indices = {x.name: index for index, x in enumerate(self._entry.inputs)}
            outputs = self._executable.find_gradients(self._entry)
            self._gradients = [(indices.get(name, name), x) for name, x in outputs.items()]
        for _, outline in self._gradients:
            self._result_count -= len(list(list_leaves(fill_outline(outline, int))))

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        infos, leaves = self._entry.inputs, self._signature.leaves
        positional = leaves.positional if leaves else [info.name for info in infos]
        if len(args) > len(positional):
            left_out = ", since its weights are left out" if leaves and leaves.weights else ""
            count = len(positional)
            raise Error(
                f"the program takes {count} positional arguments, not {len(args)}{left_out}"
            )
        named = dict(zip(positional, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise Error(f"argument '{twice.pop()}' is given twice")
        named |= kwargs
        given: dict[Path, Any]
        given = dict(list_leaves(named)) if leaves else {(name,): x for name, x in named.items()}
        paths = [tuple(x) for x in leaves.inputs] if leaves else [(x,) for x in positional]
        for path in paths:
            if path in given:
                continue
            if path[0] in positional and path[0] not in named:
                raise Error(
                    f"argument '{path[0]}' is missing: the program takes {len(positional)} "
                    f"positional arguments, and got {len(args)}"
                )
            is_tree = any(x[: len(path)] == path for x in given)
            found = "a list, a tuple or another pytree" if is_tree else "missing"
            raise Error(f"argument '{'.'.join(path)}' must be an array, but is {found}")
        values = [given.pop(path) for path in paths]
        self._check_are_unused(given, "argument")
        inputs = [self._read(x, info, "argument") for x, info in zip(values, infos, strict=True)]
        if any(map(_is_pytorch, inputs)):
            from shardc._core.arrays import from_array

            return [from_array(x, "an argument") for x in inputs]
        return inputs

    def _check_weights(self, state_dict: Mapping[Any, Any]) -> dict[str, Any]:
        infos, leaves = self._executable.weights, self._signature.leaves
        updates = {key: x for key, x in state_dict.items() if key in infos}
        trees = {name_argument(key): x for key, x in state_dict.items() if key not in infos}
        given = dict(list_leaves(trees))
        for name, path in leaves.weights.items() if leaves else ():
            if tuple(path) in given:
                updates[name] = given.pop(tuple(path))
            elif path[0] in trees:
                raise Error(f"weight '{name}' is missing")
        self._check_are_unused(given, "weight")
        for name, value in updates.items():
            info = infos[name].as_given(getattr(value, "dtype", None))
            if _is_pytorch(value):
                value = _to_numpy(value, info, f"weight '{name}'")
            updates[name] = array = self._read(value, info, "weight")
            if array.shape != info.max_shape:
                raise Error(
                    f"weight '{name}' must have the shape {list(info.max_shape)}, "
                    f"not {list(array.shape)}"
                )
        return updates

    def _check_are_unused(self, left_over: Mapping[Path, Any], role: str) -> None:
        unused = self._signature.leaves.unused if self._signature.leaves else []
        for path in left_over:
            if list(path) not in unused:
                raise Error(f"the program has no {role} '{'.'.join(path)}'")

    def _read(self, value: Any, info: TensorInfo, role: str) -> Any:
        """A tensor as it is, and any other array as NumPy's, in its own memory where possible."""
        what = f"{role} '{info.name}'"
        if _is_pytorch(value):
            from shardc._runtime.tensors import check_readable

            check_readable(value, what)
            return value
        wanted, jax = numpy_dtype(info.element), sys.modules.get("jax")
        if jax and isinstance(value, jax.Array):
            if isinstance(value, jax.core.Tracer):
                raise Error(f"{what} is being traced, but JAX cannot transform a program")
            if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
                value = jax.random.key_data(value)
        if np.ma.isMaskedArray(value):
            raise Error(f"{what} is a masked array, whose mask a program would ignore")
        is_number = type(value) in (bool, int, float)
        if not is_number and not hasattr(value, "__array__"):
            raise Error(f"{what} must be an array, but is a {type(value).__name__}")
        array = np.asarray(value)
        if array.dtype == wanted:
            return array
        kind = "f" if info.element.name == "bf16" else wanted.kind
        # Unless 64 bits are enabled, JAX narrows its arguments so.
        narrows = self._signature.leaves and (array.itemsize, wanted.itemsize) == (8, 4)
        if not (
            array.dtype.name == wanted.name
            or (array.dtype.kind == kind and (is_number or narrows))
            or (type(value) is int and kind in "fu")
        ):
            raise Error(f"{what} must be {wanted.name}, but is {array.dtype.name}")
        converted = array.astype(wanted)
        if kind in "iu" and not np.array_equal(converted, array):
            raise Error(f"{what} has a number that does not fit {wanted.name}")
        return converted


def _is_pytorch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _to_numpy(tensor: Any, info: TensorInfo, what: str) -> Any:
    from shardc._runtime.tensors import CPU, check_readable, dense

    check_readable(tensor, what)
    if str(tensor.dtype) != f"torch.{info.element.python_name}":
        raise Error(f"{what} must be {info.element.python_name}, but is {tensor.dtype}")
    data = dense(tensor.detach().cpu(), CPU).reshape(-1).view(sys.modules["torch"].uint8)
    return data.numpy().view(numpy_dtype(info.element)).reshape(tensor.shape)
