//===- SPMDBase.td - The spmd dialect and its attributes ---*- tablegen -*-===//

#ifndef SHARDC_DIALECT_SPMD_IR_SPMDBASE_TD
#define SHARDC_DIALECT_SPMD_IR_SPMDBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "shardc/Dialect/SPMD/IR/SPMDEnums.td"

def SPMD_Dialect : Dialect {
  let name = "spmd";
  let cppNamespace = "::shardc::spmd";
  let summary = "How a tensor program lies on a mesh of ranks";
  let description = [{
    | On | Attribute | Meaning |
    |---|---|---|
    | module | `spmd.mesh` | the ranks; without it there is one |
    | module | `spmd.options` | a dictionary of the options that `spmd-configure` describes |
    | module | `spmd.target` | a dictionary of a rank's rates, bandwidth and sizes, which `attach-target` completes |
    | argument, result | `spmd.placement` | how it is split, as DTensor would say |
    | argument, result | `spmd.layout` | exactly how it is split; overrides a placement |
    | argument | `spmd.grad_placement` | the placement of its gradient, if not its own |
    | result | `spmd.carried` | the caller passes it to the next call, so it is treated like state |
    | op | `spmd.sharding` | written by propagation: the layouts that the op takes and gives |
    | op | `spmd.wide` | part of a sum of halves over a loop's trips, which localization keeps in `f32` |

    An argument or result with neither is the compiler's to place, which differs
    from placing it as replicated. On a weight, `shard(d)` names the dimension
    and the compiler chooses where to cut it.
  }];
  let dependentDialects = ["::shardc::nn::NNDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    void registerAttributes();
  }];
}

class SPMD_Attr<string name, string keyword> : AttrDef<SPMD_Dialect, name> {
  let mnemonic = keyword;
  let hasCustomAssemblyFormat = 1;
}

// A parameter that the attribute owns, and hands out by reference.
class SPMD_Owned<string type>
    : AttrParameter<type, "", "const " # type # " &">;

def SPMD_MeshAttr : SPMD_Attr<"Mesh", "mesh"> {
  let summary = "A grid of ranks with named axes";
  let description = [{
    Ranks are numbered in row-major order. There may be up to 65,536.

    ```mlir
    #spmd.mesh<dp = 2, tp = 4>
    ```
  }];
  let parameters = (ins SPMD_Owned<"Axes">:$axes);
}

def SPMD_PlacementAttr : SPMD_Attr<"Placement", "placement"> {
  let summary = "What each mesh axis does to a tensor";
  let description = [{
    One entry for each axis: `replicate`, `shard(dim)`, or `partial(c)` with `c`
    one of `sum`, `avg`, `max`, `min` and `prod`. In a constraint, `?` leaves
    the axis to the compiler.

    ```mlir
    #spmd.placement<shard(0), partial(sum)>
    ```

    Axes cut a dimension in the order of the mesh, as `torch.chunk` does: 10 on
    4 is 3, 3, 3, 1, and 10 on 2 x 2 is 3, 2, 3, 2. All partial axes of a tensor
    have one combiner, since two would not commute.
  }];
  let parameters = (ins SPMD_Owned<"Placements">:$value);
}

def SPMD_LayoutAttr : SPMD_Attr<"Layout", "layout"> {
  let summary = "Exactly which elements each rank holds";
  let description = [{
    Each dimension is a product of factors, and a factor may be cut by axes,
    written `name:size`. `name:size/stride` is a part of an axis. A combiner and
    axes at the end make the value partial.

    ```mlir
    #spmd.layout<[768, 3 x 12<tp:4> x 64]>
    #spmd.layout<[batch<dp:2> x length, 768] sum<tp:4>>
    ```
  }];
  let parameters = (ins SPMD_Owned<"Layout">:$value);
}

def SPMD_ShardingAttr : SPMD_Attr<"Sharding", "sharding"> {
  let summary = "The layouts of an op's operands and results";
  let description = [{
    ```mlir
    #spmd.sharding<([4, 8<tp:2>], [8<tp:2>, 6]) -> ([4, 6] sum<tp:2>)>
    ```
  }];
  let parameters = (ins SPMD_Owned<"Layouts">:$operands,
                        SPMD_Owned<"Layouts">:$results);
}

def SPMD_WireFormatAttr : EnumAttr<SPMD_Dialect, SPMD_WireFormat, "wire">;

#endif // SHARDC_DIALECT_SPMD_IR_SPMDBASE_TD
