"""What the benchmarks compute. This can be imported without PyTorch, and only calls need it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Input(NamedTuple):
    """Floats are normal around `mean`. Integers are uniform, from 0 up to `scale`."""

    shape: Sequence[int]
    dtype: str
    scale: float = 1
    mean: float = 0


class Workload(NamedTuple):
    function: Callable
    inputs: Sequence[Input]
    # Whether it need do little more than read its inputs and write its output.
    is_memory_bound: bool = True


def softmax(x):
    return x.softmax(-1)


def layer_norm(x, weight, bias):
    import torch.nn.functional as F

    return F.layer_norm(x, x.shape[-1:], weight, bias)


def cross_entropy(logits, labels):
    import torch.nn.functional as F

    return F.cross_entropy(logits, labels, reduction="none")


def gpt2(ids, tokens, positions, *weights):
    """GPT-2's logits. Its weights are arguments, so that the GPU's machine can make them up."""
    import torch.nn.functional as F

    batch, length = ids.shape
    remaining = iter(weights)

    def norm(x):
        return layer_norm(x, next(remaining), next(remaining))

    def linear(x):
        return F.linear(x, next(remaining), next(remaining))

    x = F.embedding(ids, tokens) + positions[:length]
    for _ in range(len(weights) // 12):
        q, k, v = linear(norm(x)).view(batch, length, 3, -1, 64).permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(attended.transpose(1, 2).flatten(2))
        x = x + linear(F.gelu(linear(norm(x)), approximate="tanh"))
    return F.linear(norm(x), tokens)


def norm_weights(width: int, dtype: str) -> list[Input]:
    return [Input([width], dtype, 0.1, mean=1), Input([width], dtype, 0.1)]


def gpt2_inputs(batch: int, length: int, layers: int, width: int, vocabulary: int) -> list[Input]:
    def weight(*shape: int) -> Input:
        return Input(shape, "bfloat16", 0.02)

    def linear(inner: int, outer: int) -> list[Input]:
        return [weight(outer * width, inner * width), weight(outer * width)]

    norm = norm_weights(width, "bfloat16")
    layer = [*norm, *linear(1, 3), *linear(1, 1), *norm, *linear(1, 4), *linear(4, 1)]
    ids = Input([batch, length], "int64", vocabulary)
    return [ids, weight(vocabulary, width), weight(length, width), *layer * layers, *norm]


def row_workloads(size: str, total_bytes: int) -> dict[str, Workload]:
    workloads = {}
    for short, dtype, element_bytes in (("f32", "float32", 4), ("bf16", "bfloat16", 2)):

        def matrix(width: int, dtype=dtype, count=total_bytes // element_bytes) -> Input:
            return Input([max(count // width, 1), width], dtype)

        for width in (1024, 32768):
            workloads[f"{size}/softmax-{short}-{width}"] = Workload(softmax, [matrix(width)])
        for width in (768, 4096):
            inputs = [matrix(width), *norm_weights(width, dtype)]
            workloads[f"{size}/layer_norm-{short}-{width}"] = Workload(layer_norm, inputs)
        logits = matrix(50257)
        inputs = [logits, Input(logits.shape[:1], "int64", 50257)]
        workloads[f"{size}/cross_entropy-{short}-50257"] = Workload(cross_entropy, inputs)
    return workloads


# A call waits for its result, so the full sizes are large enough to dwarf that. The small ones
# measure nothing of use: they let the benchmarks be tested without a GPU.
WORKLOADS = {
    **row_workloads("full", 2 << 30),
    "full/gpt2-bf16-8x1024": Workload(gpt2, gpt2_inputs(8, 1024, 12, 768, 50257), False),
    "full/gpt2-bf16-1x128": Workload(gpt2, gpt2_inputs(1, 128, 12, 768, 50257), False),
    "small/softmax": Workload(softmax, [Input([8, 1024], "float32")]),
    "small/cross_entropy": Workload(
        cross_entropy, [Input([4, 1000], "bfloat16"), Input([4], "int64", 1000)]
    ),
    "small/gpt2": Workload(gpt2, gpt2_inputs(1, 8, 1, 64, 50), False),
}
