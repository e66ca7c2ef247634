"""The ops that mark the ends of a backward function."""

from collections.abc import Sequence

from shardc._mlir import custom_gradients
from shardc._mlir.builder import Value
from shardc._torch.convert.call import Call
from shardc._torch.convert.registry import converts
from shardc._torch.own_ops import BACKWARD_BEGIN, BACKWARD_END


@converts(BACKWARD_BEGIN)
def backward_begin(call: Call, outputs: Sequence[Value]) -> list[Value]:
    return custom_gradients.begin_backward(call.builder, call.results)


@converts(BACKWARD_END)
def backward_end(
    call: Call,
    incoming: Sequence[Value],
    outputs: Sequence[Value],
    inputs: Sequence[Value],
    gradients: Sequence[Value],
) -> list[Value]:
    return custom_gradients.end_backward(incoming, outputs, inputs, gradients)
