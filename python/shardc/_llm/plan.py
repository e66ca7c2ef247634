"""The default placements: tensor parallelism as in Megatron-LM, and rows along the axis `dp`."""

from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from shardc._core.placement import Mesh, Placement, Replicate, Shard
from shardc._mlir.sizes import Shape
from shardc._mlir.syntax import comma_separated

ROW_AXIS = "dp"

_KEYS_AND_VALUES = {"k_proj", "v_proj"}
_SPLIT_BY_OUTPUTS = {
    *("q_proj", "qkv_proj", "c_attn", "query_key_value"),
    *("gate_proj", "up_proj", "gate_up_proj", "c_fc", "fc1", "dense_h_to_4h"),
}
_SPLIT_BY_INPUTS = {"o_proj", "out_proj", "dense", "c_proj", "down_proj", "fc2", "dense_4h_to_h"}


def place(mesh: Mesh, *, rows: int | None = None, features: int | None = None) -> Placement:
    """Splits the dimension `rows` along the axis of rows, and `features` along all others."""
    dims = (rows if axis == ROW_AXIS else features for axis in mesh.axes)
    return tuple(Replicate() if dim is None else Shard(dim) for dim in dims)


def lay_out_cache(mesh: Mesh, shape: Shape) -> str:
    """The layout of [replica, page, head, ...]."""
    replicas, pages, heads, *others = shape
    axes = {name: f"{name}:{size}" for name, size in mesh.axes.items() if size > 1}
    if row_axis := axes.pop(ROW_AXIS, None):
        replicas = f"{replicas}<{row_axis}>"
    if axes and heads != 1:
        heads = f"{heads}<{comma_separated(axes.values())}>"
    return f"[{comma_separated([replicas, pages, heads, *others])}]"


def plan_parameters(model: PreTrainedModel, mesh: Mesh) -> dict[str, Placement]:
    by_outputs = _SPLIT_BY_OUTPUTS
    # Every rank needs all of a lone head.
    if getattr(model.config, "num_key_value_heads", model.config.num_attention_heads) != 1:
        by_outputs = by_outputs | _KEYS_AND_VALUES
    vocabularies = (model.get_input_embeddings(), model.get_output_embeddings())
    plan = {}
    for path, module in model.named_modules():
        name, outputs = path.rpartition(".")[2], int(isinstance(module, Conv1D))
        if (name in by_outputs and hasattr(module, "weight")) or module in vocabularies:
            plan[f"{path}.weight"] = place(mesh, features=outputs)
        elif name in _SPLIT_BY_INPUTS:
            plan[f"{path}.weight"] = place(mesh, features=1 - outputs)
        elif name == "experts":
            for own, _ in module.named_parameters():
                plan[f"{path}.{own}"] = place(mesh, features=0)
    return plan
