"""From a PyTorch model to a program."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from shardc._api.device_mesh import MeshLike, resolve_mesh
from shardc._api.options import CompileOptions, read_options
from shardc._api.program import Program
from shardc._api.torch_program import TorchProgram
from shardc._core.arrays import replace_arrays
from shardc._core.errors import expect
from shardc._core.placement import PlacementLike
from shardc._core.progress import showing_progress
from shardc._core.shards import as_example, find_placement
from shardc._core.toolchain import compile_module
from shardc._runtime.executable import Executable
from shardc._torch.autograd.training_request import Training
from shardc._torch.capture.export import TRACING_LOCK, Invocation
from shardc._torch.convert.model import Plan, import_model
from shardc._torch.plans.styles import PlacementOrStyle


class ModelOptions(CompileOptions, total=False):
    kwargs: Mapping[str, Any] | None
    in_placements: Sequence[PlacementLike] | None
    param_placements: Mapping[str, PlacementOrStyle] | None
    module_placements: Mapping[str, PlacementLike] | None
    out_placements: Sequence[PlacementLike] | None
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None


def compile(
    model: Callable[..., Any],
    args: Sequence[Any],
    mesh: MeshLike,
    *,
    grad: Sequence[int | str] = (),
    grad_placements: Mapping[int | str, PlacementLike] | None = None,
    **options: Unpack[ModelOptions],
) -> Program:
    """Compiles a single-device model into one program for all ranks of `mesh`.

    A placement is a list with a `Shard`, `Replicate` or `Partial` for each mesh axis. On a mesh of
    one axis, the list may be left out. Where there is None, or nothing, the compiler chooses.

    Args:
        model: An `nn.Module`, or a function of tensors. With weights on the meta device, the
            program can be explained and saved, and runs once it is given some.
        args: Example arguments. Of tensors, only the shapes and dtypes count. Other values are
            fixed at compile time. A DTensor or a `LocalShard` also gives its placement.
        mesh: The ranks, as a `Mesh`, or in a job as a `DeviceMesh`.
        kwargs: Example keyword arguments.
        in_placements: A placement for each of `args`, and then for each of `kwargs`.
        param_placements: Placements by fnmatch pattern on the names of the weights. It also takes
            a plan of DTensor's `ParallelStyle`s, or a Hugging Face model's `tp_plan`.
        module_placements: Placements for what submodules take and give, by keys such as
            "*.mlp:input" and "*.attn:output.0".
        out_placements: A placement for each tensor in the result.
        dynamic_shapes: As `torch.export.export` takes it, with an upper bound on each `Dim`.
        grad: The argument indices and parameter patterns by which to differentiate the first
            result, which must be a scalar. A call then returns `(results, grads)`.
        grad_placements: Placements for gradients, by index or pattern. Any other is placed like
            its argument or parameter.
        wire_format: "bf16", to send partial sums rounded to that, or "e4m3" or "e5m2", to send
            floats in 8 bits.
        memory_limit: The most bytes of tensors that a rank may hold, weights included.
        cost_model: What to assume of the links between ranks.
        strict: Whether a `GatherWarning` is an error.
        microbatches: Into how many slices each rank cuts dimension 0 of its arguments. They run
            one after another, which takes less memory and gives the same results.
        target: "cpu" or "cuda". Compiling for GPUs needs none.
        devices: For "cuda", the index of each rank's GPU. By default rank r uses GPU r, a
            process of a job that of its local rank, and a single rank that of its model or
            inputs, or else PyTorch's current one.
        threads: For "cpu", the threads of each rank. By default the ranks of a process divide its
            cores, but a process of a job has one.
        transport: "threads", "mpi", "ucc" or "nccl". By default, a process that mpirun or torchrun
            has started is one rank, and any other has them all.
        timeout: The seconds to wait for a GPU or another process.
        process_group: The processes that are the ranks. By default, all of them.

    Raises:
        Error: If the model, an option or a placement cannot be compiled.
    """
    expect("grad", grad, tuple | list | None, "a list of indices and patterns")
    expect("grad_placements", grad_placements, Mapping | None, "a dict")
    return compile_model("compile", model, args, mesh, options, grad or (), grad_placements)


def compile_model(
    function: str,
    model: Callable[..., Any],
    args: Sequence[Any],
    mesh: MeshLike,
    options: ModelOptions,
    grad: Sequence[int | str] = (),
    grad_placements: Mapping[int | str, PlacementLike] | None = None,
    training: Training | None = None,
) -> TorchProgram:
    """`function` is the one that the user has called."""
    flags, launch = read_options(function, options, ModelOptions)
    expect("model", model, Callable, "a module or a function")
    expect("args", args, tuple | list, "a tuple")
    mesh, launch = resolve_mesh(mesh, launch)
    for name in ("in_placements", "out_placements"):
        expect(name, options.get(name), tuple | list | None, "a list of placements")
    for name in ("kwargs", "param_placements", "module_placements"):
        expect(name, options.get(name), Mapping | None, "a dict")

    args, kwargs = replace_arrays(args), replace_arrays(options.get("kwargs") or {})
    placed = itertools.zip_longest(options.get("in_placements") or (), [*args, *kwargs.values()])
    plan = Plan(
        mesh,
        [find_placement(example) if given is None else given for given, example in placed],
        options.get("param_placements") or {},
        options.get("out_placements") or (),
        grad,
        grad_placements or {},
        options.get("module_placements") or {},
        training,
    )
    invocation = Invocation(model, as_example(args), as_example(kwargs))
    with showing_progress("tracing the model") as progress:
        with TRACING_LOCK:
            imported = import_model(invocation, plan, options.get("dynamic_shapes"))
        progress.stage = "compiling"
        executable = Executable(compile_module(imported.text, flags))
    launch = launch.near([*imported.weights.values(), *args, *kwargs.values()])
    program = TorchProgram(executable, imported.result_classes, launch)
    program.update_weights({name: x for name, x in imported.weights.items() if not x.is_meta})
    return program
