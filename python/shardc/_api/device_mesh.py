"""Takes a `DeviceMesh` of PyTorch as the mesh."""

import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from shardc._core.errors import Error, expect
from shardc._core.placement import Mesh
from shardc._runtime.launch import Launch

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

MeshLike: TypeAlias = "Mesh | DeviceMesh"


def resolve_mesh(mesh: Any, launch: Launch) -> tuple[Mesh, Launch]:
    """A `DeviceMesh` also says which processes are the ranks, and in which order."""
    meshes = sys.modules.get("torch.distributed.device_mesh")
    if meshes is None or not isinstance(mesh, meshes.DeviceMesh):
        expect("mesh", mesh, Mesh, "a shardc.Mesh or a DeviceMesh")
        return mesh, launch
    distributed: Any = sys.modules["torch.distributed"]

    if launch.process_group is not None:
        raise Error("a DeviceMesh says which processes are the ranks, so leave out process_group")
    ranks, own = mesh.mesh.flatten().tolist(), distributed.get_rank()
    if own not in ranks:
        raise Error(f"this process has rank {own}, but the DeviceMesh has only {ranks}")
    names = mesh.mesh_dim_names or [f"dim{index}" for index in range(mesh.ndim)]
    resolved = Mesh(**dict(zip(names, map(int, mesh.shape), strict=True)))
    if len(ranks) == 1:
        return resolved, launch
    # Meshes of other processes, such as the other rows of a larger one, may meet at the same time.
    prefix = f"shardc/mesh/{hash(tuple(ranks))}"
    store = distributed.PrefixStore(prefix, distributed.group.WORLD.get_group_store())
    processes = _MeshProcesses(store, ranks.index(own), len(ranks))
    return resolved, replace(launch, process_group=cast(Any, processes))


@dataclass(frozen=True)
class _MeshProcesses:
    """What a rendezvous needs of a `ProcessGroup`. A real one would sort the ranks."""

    store: Any
    position: int
    count: int

    def get_group_store(self) -> Any:
        return self.store

    def rank(self) -> int:
        return self.position

    def size(self) -> int:
        return self.count
