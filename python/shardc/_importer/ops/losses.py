"""Losses. Export spells cross-entropy as `log_softmax` and this."""

from shardc._importer.call import Call
from shardc._importer.registry import aten, converts
from shardc._mlir import nn
from shardc._mlir.builder import Value

# By ATen's number for each.
_REDUCTIONS = ("none", "mean", "sum")


@converts(aten.nll_loss_nd.default, aten.nll_loss.default, aten.nll_loss2d.default)
def nll_loss(
    call: Call, x: Value, labels: Value, weight: Value | None, reduction: int, ignore_index: int
) -> Value:
    if x.rank == 1:  # One sample's label may have the shape [1].
        labels = nn.reshape(labels, ())
    return call.builder.emit(
        f"nn.nll_loss {_REDUCTIONS[reduction]} {x}, {labels}{nn.optional_operand('weight', weight)}"
        f" ignore_index = {ignore_index} : {nn.types_of([x, labels])} -> {call.result}",
        call.result,
    )
