"""The rows, in the order in which they run. The first are quick, and cover for the compile time of
the rest."""

from collections.abc import Callable
from functools import partial

from gpu import functions, gpt2
from gpu.llama import Decode, Prefill
from gpu.torch_llama import Shape
from gpu.workload import Workload

LLAMA_1B = Shape(16, 2048, 8192, heads=32, kv_heads=8, vocabulary=128_256, is_tied=True)
LLAMA_8B = Shape(32, 4096, 14336, heads=32, kv_heads=8, vocabulary=128_256, is_tied=False)
SMALL_1B = Shape(1, 64, 96, heads=2, kv_heads=1, vocabulary=128, is_tied=True)
SMALL_8B = Shape(2, 64, 96, heads=4, kv_heads=2, vocabulary=128, is_tied=False)


def list_rows(is_small: bool) -> dict[str, Callable[[], Workload]]:
    """The small sizes measure nothing. They rehearse the code, on a GPU or on the stand-ins."""
    one, eight = (SMALL_1B, SMALL_8B) if is_small else (LLAMA_1B, LLAMA_8B)
    context = 9 if is_small else 1024

    def along_rows(make: Callable[[int, int], Workload], width: int) -> Callable[[], Workload]:
        # 2 GiB dwarf the L2 cache, and the cost of a call.
        return partial(make, 2 if is_small else 2**30 // width, width)

    def attention(batch: int, length: int, backward: bool = False) -> Callable[[], Workload]:
        sizes = (1, 2, 1, 33, 64) if is_small else (batch, 32, 8, length, 128)
        return partial(functions.attention, *sizes, backward=backward)

    training = (2, 8, 1, 64, 50) if is_small else (16, 1024, 12, 768, 50257)
    return {
        "softmax-1024": along_rows(functions.softmax, 1024),
        "layer_norm-4096": along_rows(functions.layer_norm, 4096),
        "cross_entropy-50257": along_rows(functions.cross_entropy, 50257),
        "decode-8b-1": partial(Decode, eight, 1, context),
        "decode-1b-1": partial(Decode, one, 1, context),
        "prefill-8b": partial(Prefill, eight, 2 * context),
        "train-gpt2": partial(gpt2.TrainingStep, *training),
        "attention-2048": attention(4, 2048),
        "attention-backward-2048": attention(4, 2048, backward=True),
        "decode-8b-8": partial(Decode, eight, 8, context),
        "decode-8b-64": partial(Decode, eight, 64, context),
        "decode-1b-8": partial(Decode, one, 8, context),
        "decode-1b-64": partial(Decode, one, 64, context),
        "prefill-1b": partial(Prefill, one, 2 * context),
        "attention-8192": attention(1, 8192),
        "softmax-32768": along_rows(functions.softmax, 32768),
        "layer_norm-768": along_rows(functions.layer_norm, 768),
    }
