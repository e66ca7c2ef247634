"""From another project's module to a program."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from shardc._api.module_program import ModuleProgram
from shardc._api.options import CompileOptions, read_options
from shardc._api.program import Program
from shardc._core import toolchain
from shardc._core.errors import Error, expect
from shardc._core.placement import Mesh, PlacementLike, Replicate, read_entry, spell_entry
from shardc._core.progress import showing_progress
from shardc._jax import generic_form
from shardc._jax.function import JaxFunction
from shardc._jax.signature import Signature
from shardc._runtime.executable import Executable

Bound = int | tuple[int, int]


def compile_module(
    source: Any,
    mesh: Mesh | None = None,
    *,
    in_placements: Sequence[PlacementLike] | None = None,
    param_placements: Mapping[str, PlacementLike] | None = None,
    out_placements: Sequence[PlacementLike] | None = None,
    weights: Mapping[int | str, Any] | None = None,
    bounds: Bound | Mapping[str, Bound] | None = None,
    grad: Sequence[int | str] = (),
    **options: Unpack[CompileOptions],
) -> Program:
    """Compiles a JAX function, or a module of StableHLO, linalg or shardc's own ops.

    The program takes NumPy's, JAX's or PyTorch's arrays. It returns PyTorch's if it is given any,
    and otherwise NumPy's. That of a JAX function takes and returns the function's pytrees.

    Args:
        source: What `jax.jit(f).trace(...)`, `.lower(...)` or `jax.export.export(...)(...)`
            returns; a module as text, as bytes or as an object of MLIR's bindings; or its path.
        mesh: The ranks. If the module names a mesh, this must have the same axes, in any order.
        in_placements: A placement for each positional argument, which holds for all its leaves.
            It takes the place of the module's own.
        param_placements: Placements by pattern on the names of weights, of leaves such as
            "arg0.dense.kernel", and of `dense_resource` constants. A later pattern wins.
        out_placements: A placement for each tensor in the result.
        weights: Values for arguments of a JAX function, by index or keyword. They stay on the
            ranks, and calls leave them out.
        bounds: The largest value of each symbolic size, or its least and largest. A dict gives
            them by name: that of a JAX symbol, or "arg0.1" for a dimension.
        grad: The arguments by which to differentiate the first result, which must be a scalar:
            indices, or keywords of a JAX function. A call then returns `(results, grads)`.
            A JAX function gets JAX's gradient, so it must be traced or exported, not lowered. A
            module gets that of its ops, and `grads` also has each `nn.requires_grad` argument.

    The other options are those of `shardc.compile`.

    Raises:
        Error: If the module, an option or a placement cannot be compiled.
    """
    flags, launch = read_options("compile_module", options)
    if hasattr(mesh, "axis_sizes"):
        raise Error("mesh must be a shardc.Mesh, not JAX's: pass shardc.Mesh(**mesh.shape)")
    expect("mesh", mesh, Mesh | None, "a shardc.Mesh")
    for name, given in (("in_placements", in_placements), ("out_placements", out_placements)):
        expect(name, given, tuple | list | None, "a list of placements")
    for name, named in (("param_placements", param_placements), ("weights", weights)):
        expect(name, named, Mapping | None, "a dict")
    expect("grad", grad, tuple | list, "a list of indices")
    if mesh:
        flags.append("--mesh=" + ",".join(f"{name}={size}" for name, size in mesh.axes.items()))
    if bounds is not None:
        flags.append(f"--bounds={_spell_bounds(bounds)}")

    with showing_progress("compiling"):
        if function := JaxFunction.find(source):
            imported = function.annotate(weights or {}, grad)
            module: str | bytes | Path = imported.text
            names, template, signature = imported.names, imported.template, Signature()
        else:
            if weights or not all(type(index) is int and index >= 0 for index in grad):
                raise Error(
                    "weights and keywords in grad are for a JAX function; in a module, give the "
                    "argument nn.parameter or nn.requires_grad"
                )
            module, template, indices = _read(source), None, sorted(set(grad))
            names = {index: [str(index)] for index in range(len(in_placements or ()))}
            signature = Signature(separates_gradients=bool(indices))
            flags += [f"--metadata={signature.to_json()}", *(f"--grad={x}" for x in indices)]
        flags += _placement_flags(
            names, in_placements or (), param_placements or {}, out_placements or ()
        )
        try:
            executable = Executable(toolchain.compile_module(module, flags))
        except Error as error:  # The compiler speaks of its flag.
            raise Error(re.sub(r"--bounds=(\S+)=MAX", r"bounds={'\1': MAX}", str(error))) from None
    stored = Signature.from_json(executable.metadata)
    if stored and stored.leaves and signature.separates_gradients:
        raise Error(
            "grad cannot be added to the module of a program that was made of a JAX function: "
            "pass that function"
        )
    program = ModuleProgram(
        executable,
        stored if stored and not signature.separates_gradients else signature,
        launch,
        template=template,
    )
    if weights:
        program.update_weights(weights)
    return program


def _read(source: Any) -> str | bytes | Path:
    """What the compiler can read of `source`."""
    path = None
    if isinstance(source, os.PathLike) or (
        isinstance(source, str) and not {"\n", "{"} & set(source)
    ):
        path = Path(source)
        try:
            contents = path.read_bytes()
        except (OSError, ValueError) as error:
            raise Error(f"cannot read '{path}': {getattr(error, 'strerror', error)}") from None
    elif isinstance(source, str | bytes | bytearray):
        contents = source.encode() if isinstance(source, str) else bytes(source)
    elif hasattr(getattr(source, "operation", None), "get_asm"):
        return generic_form.to_text(source.operation)
    else:
        raise Error(
            "source must be a module, its path, or what jax.jit(f).lower(...) or jax.export "
            f"returns, not a {type(source).__name__}"
        )
    if generic_form.needs_jaxlib(contents):
        return generic_form.to_text(generic_form.parse(contents, str(path or "<text>")))
    # The compiler's messages then name the file, unless it is a pipe that has been drained.
    return path if path and path.is_file() else contents


def _placement_flags(
    names: Mapping[int | str, Sequence[str]],
    inputs: Sequence[PlacementLike],
    patterns: Mapping[str, PlacementLike],
    outputs: Sequence[PlacementLike],
) -> Iterator[str]:
    if len(inputs) > (count := sum(isinstance(key, int) for key in names)):
        raise Error(f"in_placements has {len(inputs)} entries, for {count} positional arguments")
    for name, given in (
        *((name, x) for index, x in enumerate(inputs) for name in names[index]),
        *patterns.items(),
        *((f"result{index}", x) for index, x in enumerate(outputs)),
    ):
        entries = given if isinstance(given, list | tuple) else [given]
        if any(x is not None for x in entries):
            read = (Replicate() if x is None else read_entry(x, f"'{name}'") for x in entries)
            yield f"--placements={name}={','.join(map(spell_entry, read))}"


def _spell_bounds(bounds: Any) -> str:
    if isinstance(bounds, Mapping):
        return ",".join(f"{name}={_spell_bounds(bound)}" for name, bound in bounds.items())
    ends = bounds if isinstance(bounds, tuple | list) and len(bounds) == 2 else [bounds]
    if not all(type(end) is int for end in ends):
        raise Error(
            f"a bound must be an int, or a pair of the least and the largest, not {bounds!r}"
        )
    return ":".join(map(str, ends))
