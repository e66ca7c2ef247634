"""The private APIs of PyTorch that the importer stands on, from torch 2.11.

Functions and classes are looked up on import, so a release that has dropped one is refused with its
name. Attributes are read without a default, and fail where they are used. Only ATen ops may be
missing.
"""

import functools
import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import sympy
import torch
from torch import Tensor, fx, nn

from shardc._core.errors import Error

__all__ = [
    "FakeTensor",
    "FakeTensorMode",
    "OpOverload",
    "ValueRanges",
    "bound_sympy",
    "int_oo",
    "pytree",
    "sympy_functions",
]


def _changed(what: str) -> Error:
    return Error(f"shardc does not support torch {torch.__version__}, which has changed {what}")


def _find(module: str, path: str = "") -> Any:
    try:
        found = importlib.import_module(module)
        for name in filter(None, path.split(".")):
            found = getattr(found, name)
    except (ImportError, AttributeError) as error:
        raise _changed(f"{module}.{path}".rstrip(".")) from error
    return found


if TYPE_CHECKING:
    from torch._ops import OpOverload
    from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
    from torch.utils import _pytree as pytree
    from torch.utils._sympy import functions as sympy_functions
    from torch.utils._sympy.numbers import int_oo
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy
else:
    OpOverload = _find("torch._ops", "OpOverload")
    FakeTensor = _find("torch._subclasses.fake_tensor", "FakeTensor")
    FakeTensorMode = _find("torch._subclasses.fake_tensor", "FakeTensorMode")
    pytree = _find("torch.utils._pytree")
    sympy_functions = _find("torch.utils._sympy.functions")
    int_oo = _find("torch.utils._sympy.numbers", "int_oo")
    ValueRanges = _find("torch.utils._sympy.value_ranges", "ValueRanges")
    bound_sympy = _find("torch.utils._sympy.value_ranges", "bound_sympy")


# Ops


# The ATen ops that we name and this release of PyTorch lacks.
MISSING_OPS: list["MissingOp"] = []


class MissingOp:
    """Stands for an op that no graph can have, so that tables skip it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class _Overloads:
    def __init__(self, name: str) -> None:
        self.__name, self.__packet = name, getattr(torch.ops.aten, name, None)

    def __getattr__(self, overload: str) -> Any:
        if overload.startswith("__"):
            raise AttributeError(overload)
        if (op := getattr(self.__packet, overload, None)) is None:
            MISSING_OPS.append(op := MissingOp(f"aten.{self.__name}.{overload}"))
        setattr(self, overload, op)
        return op


class _Aten:
    """As `torch.ops.aten`, for `aten.name.overload`, but gives a `MissingOp` for an unknown one."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, overloads := _Overloads(name))
        return overloads


aten: Any = _Aten()

reference_linspace: Callable[..., Tensor] = _find("torch._refs", "linspace")
# Where `torch._decomp.register_decomposition` puts its rules.
REGISTERED_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = _find(
    "torch._decomp", "decomposition_table"
)
ENTER_AUTOCAST = _find("torch.amp.autocast_mode", "_enter_autocast")
AUTOCAST_REGION = _find("torch._higher_order_ops.wrap", "wrap_with_autocast")
GRAD_MODE_REGION = _find("torch._higher_order_ops.wrap", "wrap_with_set_grad_enabled")
WITH_EFFECTS = _find("torch._higher_order_ops.effects", "with_effects")


def present(ops: Iterable[OpOverload]) -> list[OpOverload]:
    return [op for op in ops if not isinstance(op, MissingOp)]


def formals_of(target: object) -> list[Any]:
    """The arguments in the schema of a node's target, which has none unless it is an op."""
    return list(target._schema.arguments) if isinstance(target, OpOverload) else []


def overload_name(op: OpOverload) -> str:
    return op._overloadname


# Tracing


_get_proxy_mode = _find("torch.fx.experimental.proxy_tensor", "get_proxy_mode")
_get_proxy_slot = _find("torch.fx.experimental.proxy_tensor", "get_proxy_slot")
_disable_modes = _find("torch.utils._python_dispatch", "_disable_current_modes")
_disable_torch_function = _find("torch._C", "DisableTorchFunction")
_is_functorch_wrapper = _find("torch._C", "_functorch.is_functorch_wrapped_tensor")
_unwrap_functorch = _find("torch._C", "_functorch.get_unwrapped")
_annotate = _find("torch.fx.traceback", "annotate")
_preserve_node_meta = _find("torch.fx.traceback", "preserve_node_meta")
_DATA = _find("torch._C", "TensorBase.data")
detect_causal_mask: Callable[..., bool] = _find(
    "torch.nn.modules.transformer", "_detect_is_causal_mask"
)
_find("torch.random", "default_generator")
checkpoint_hook = _find("torch.utils.checkpoint", "_checkpoint_hook")
checkpoint_function = _find("torch.utils.checkpoint", "CheckpointFunction")


class Tracer:
    """The graph that export is building, for use while the model runs."""

    def __init__(self) -> None:
        self._tracer = _get_proxy_mode().tracer
        self.graph: fx.Graph = self._tracer.graph
        # The owner of the constants that `get_attr` nodes name.
        self.root: nn.Module = self._tracer.root

    @property
    def last_node(self) -> fx.Node:
        node: fx.Node = next(iter(reversed(self.graph.nodes)))
        return node

    def node_of(self, tensor: Tensor) -> fx.Node | None:
        """None for a tensor that no op of this trace has given."""
        slot = _get_proxy_slot(tensor, self._tracer, None)
        return None if slot is None else slot.proxy.node


@contextmanager
def untraced() -> Iterator[None]:
    """Inside a trace, runs ops as they would run outside it."""
    with _disable_torch_function(), _disable_modes():
        yield


@contextmanager
def replacing(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def overriding(owner: type, name: str, value: object) -> Iterator[None]:
    """As `replacing`, for a member of a class, which may be static or inherited."""
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)


def replacing_causal_mask_check(check: Callable[..., bool]) -> Any:
    return replacing(nn.modules.transformer, "_detect_is_causal_mask", check)


def replacing_checkpoint_hook(hook: Callable[..., Any]) -> Any:
    """The context in which `checkpoint` calls its function, with `use_reentrant=False`."""
    return replacing(torch.utils.checkpoint, "_checkpoint_hook", hook)


def replacing_checkpoint_function(function: object) -> Any:
    """What `checkpoint` applies, with `use_reentrant=True`."""
    return replacing(torch.utils.checkpoint, "CheckpointFunction", function)


def replacing_default_generator(generator: object) -> Any:
    """For `torch.manual_seed`, `torch.set_rng_state` and their kin."""
    return replacing(torch.random, "default_generator", generator)


@contextmanager
def keeping_annotations() -> Iterator[None]:
    with _preserve_node_meta():
        # The first annotation would leak into the state that PyTorch restores afterwards.
        with _annotate({}):
            pass
        yield


def annotating(key: str, value: object) -> Any:
    """A context in which new nodes get an annotation, which outlasts decomposition."""
    return _annotate({key: value})


def add_annotation(node: fx.Node, key: str, value: object) -> None:
    node.meta["custom"] = {**(node.meta.get("custom") or {}), key: value}


def annotation(node: fx.Node, key: str) -> Any:
    return (node.meta.get("custom") or {}).get(key)


def traced_alias(tracer: Tracer, x: Tensor) -> Tensor:
    """Also tests annotations, without which a `no_grad` or a placement would be lost silently."""
    with keeping_annotations(), annotating("shardc.probe", True):
        alias: Tensor = aten.alias.default(x)
    if (node := tracer.node_of(alias)) is None or not annotation(node, "shardc.probe"):
        raise _changed("how torch.fx.traceback.annotate marks nodes")
    return alias


def is_data_accessor(function: object) -> bool:
    """Whether a function that a `TorchFunctionMode` sees gets or sets `x.data`."""
    return getattr(function, "__self__", None) is _DATA


def unwrap(x: Tensor) -> Tensor:
    """Inside `vmap` and its kin, the tensor that has the storage."""
    while _is_functorch_wrapper(x):
        x = _unwrap_functorch(x)
    return x


def base_of(x: Tensor) -> Tensor | None:
    """The tensor that autograd knows `x` to be a view of."""
    return x._base


def weight_tables(module: nn.Module) -> tuple[Any, Any]:
    """The mappings in which a module keeps its own parameters and its own buffers."""
    return module._parameters, module._buffers


# The hooks that run around every module.
GLOBAL_FORWARD_HOOKS = tuple(
    _find("torch.nn.modules.module", f"_global_forward_{kind}") for kind in ("pre_hooks", "hooks")
)
# The entries of a module's `__dict__` whose items are attributes to the user.
MODULE_TABLES = ("_parameters", "_buffers", "_modules")


# Loops


_SCAN_MODULE = _find("torch._higher_order_ops.scan")
# What `scan` calls once it has checked and flattened its arguments.
run_scan: Callable[..., Any] = _find("torch._higher_order_ops.scan", "_maybe_compile_and_run_fn")
_CONTROL_FLOW_UTILS = _find("torch._higher_order_ops.utils")
# What `while_loop` and its kin call before Dynamo traces their bodies.
prepare_dynamo: Callable[..., Any] = _find("torch._higher_order_ops.utils", "setup_compilation_env")
WHILE_LOOP_CODE = _find("torch._higher_order_ops.while_loop", "while_loop.__code__")
# Exempts an op from dead code elimination.
keep_unused: Callable[[OpOverload], object] = _find("torch.fx.node", "has_side_effect")


def replacing_scan_runner(run: Callable[..., Any]) -> Any:
    return replacing(_SCAN_MODULE, "_maybe_compile_and_run_fn", run)


def replacing_dynamo_setup(prepare: Callable[..., Any]) -> Any:
    return replacing(_CONTROL_FLOW_UTILS, "setup_compilation_env", prepare)


def carry_structure_of(flat_body: Any) -> Any:
    """That of the `init` of the scan whose runner got `flat_body`."""
    return flat_body.keywords["spec_init"]


# Symbolic sizes


_SHAPE_ENV = "torch.fx.experimental.symbolic_shapes"
_find(_SHAPE_ENV, "ShapeEnv.evaluate_sym_node")
_find(_SHAPE_ENV, "ShapeEnv._maybe_evaluate_static")


def traced_range(shape_env: Any, symbol: sympy.Symbol) -> Any:
    return shape_env.var_to_range[symbol]


def example_value(shape_env: Any, symbol: sympy.Symbol) -> int:
    return int(shape_env.backed_var_to_val[symbol])


def watch_conditions(shape_env: Any, note: Callable[[sympy.Basic], None]) -> None:
    """Has `note` see each condition that is asked about, even one that needs no guard."""
    evaluate, evaluate_static = shape_env.evaluate_sym_node, shape_env._maybe_evaluate_static

    def evaluate_and_note(node: Any, *args: Any, **kwargs: Any) -> Any:
        note(node.expr)
        return evaluate(node, *args, **kwargs)

    @functools.wraps(evaluate_static)  # It has a cache, which PyTorch clears.
    def evaluate_static_and_note(expression: sympy.Basic, *args: Any, **kwargs: Any) -> Any:
        note(expression)
        return evaluate_static(expression, *args, **kwargs)

    shape_env.evaluate_sym_node = evaluate_and_note
    shape_env._maybe_evaluate_static = evaluate_static_and_note


# Autograd


_top_saved_tensors_hooks = _find("torch._C", "_autograd._top_saved_tensors_default_hooks")


def saved_tensors_hooks() -> tuple[object, ...]:
    """The pair that is in effect, if any."""
    return _top_saved_tensors_hooks(True) or ()


def tensor_has_backward_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def module_has_backward_hooks(module: nn.Module) -> bool:
    return any(module._get_backward_hooks()) or bool(module._get_backward_pre_hooks())


def optimizer_has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def note_optimizer_step(optimizer: Any) -> None:
    """A scheduler warns if it steps first, unless its optimizer has this mark."""
    optimizer._opt_called = True


def hooks_of(node: Any) -> list[object]:
    """An autograd node does not list its hooks, but the handle of one more leads to them."""
    found = []
    for register in (node.register_prehook, node.register_hook):
        with register(hooks_of) as handle:
            found += [hook for hook in handle.hooks_dict_ref().values() if hook is not hooks_of]
    return found


def function_of(node: Any) -> Any:
    """The `autograd.Function` that made an autograd node, or None if PyTorch did."""
    is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
    return node._forward_cls if is_custom else None


_FUNCTION_NODE = _find("torch.autograd.function", "BackwardCFunction")
# Runs the user's backward, with any object as its `ctx`.
call_backward: Callable[..., Any] = _FUNCTION_NODE.apply
is_inside_transform: Callable[[], bool] = _find("torch._C", "_are_functorch_transforms_active")


def watching_function_calls(note: Callable[[Any, type], None]) -> Any:
    """Has `note` see the node and the class of each `autograd.Function`, before its forward."""
    return overriding(_FUNCTION_NODE, "__init__", lambda node: note(node, node._forward_cls))


def is_gradient_of_any_custom_op(function: type) -> bool:
    return function.__name__.startswith("GeneratedBackwardFor_")


def is_gradient_of_custom_op(function: type, library: str, name: str) -> bool:
    return function.__name__ == f"GeneratedBackwardFor_{library}_{name}_default"
