"""The options that the functions which compile or load a program have in common.

`shardc.compile` documents them.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from shardc._core.options import CostModel, compiler_flags
from shardc._runtime.launch import Launch

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class LaunchOptions(TypedDict, total=False):
    devices: Sequence[int] | None
    threads: int | None
    transport: str | None
    timeout: float
    process_group: "ProcessGroup | None"


class FlagOptions(TypedDict, total=False):
    wire_format: str | None
    memory_limit: float | None
    cost_model: CostModel | None
    strict: bool
    microbatches: int
    target: str


class CompileOptions(LaunchOptions, FlagOptions, total=False):
    pass


def read_options(
    function: str, options: Mapping[str, Any], kind: Any = CompileOptions
) -> tuple[list[str], Launch]:
    """Returns the compiler's flags, and where to run. `kind` has the names that are allowed."""
    for name in options:
        if name not in kind.__optional_keys__:
            raise TypeError(f"{function}() got an unexpected keyword argument '{name}'")

    def pick(part: Any) -> dict[str, Any]:
        return {name: x for name, x in options.items() if name in part.__optional_keys__}

    launch = Launch(**pick(LaunchOptions))
    return compiler_flags(**pick(FlagOptions)), launch
