"""Ranks that run no model, and only communicate."""

from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int64
from typing import TYPE_CHECKING

from shardc._api.device_mesh import MeshLike, resolve_mesh
from shardc._api.group import Group
from shardc._core.errors import Error
from shardc._core.placement import Mesh
from shardc._runtime.executable import Executable
from shardc._runtime.instance import Instance
from shardc._runtime.launch import Launch

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class World:
    """The ranks of a mesh, for groups that need no program.

    The options are those of `shardc.compile`.
    """

    __module__ = "shardc"

    def __init__(
        self,
        mesh: MeshLike,
        *,
        target: str = "cpu",
        devices: Sequence[int] | None = None,
        transport: str | None = None,
        timeout: float = 600.0,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        if target not in ("cpu", "cuda"):
            raise Error(f"target must be 'cpu' or 'cuda', not {target!r}")
        mesh, launch = resolve_mesh(mesh, Launch(devices, transport, timeout, process_group))
        self._instance = Instance(_EmptyExecutable(mesh, target), launch)
        self._instance.start()

    def group(self, *axes: str) -> Group:
        """The ranks along `axes`, or along all. In a job, all processes call this together."""
        return Group(self._instance, axes)


class _EmptyExecutable(Executable):
    def __init__(self, mesh: Mesh, target: str) -> None:
        self._axes, self.target = dict(mesh.axes), target
        super().__init__(b"")

    def _create_handle(self) -> None:
        count = len(self._axes)
        names = (c_char_p * count)(*(name.encode() for name in self._axes))
        # A size that wrapped round might pass for a small one.
        sizes = (c_int64 * count)(*(min(size, 2**62) for size in self._axes.values()))
        self._library.shardrt_program_create_empty(
            self.target.encode(), count, names, sizes, byref(self.handle)
        )
