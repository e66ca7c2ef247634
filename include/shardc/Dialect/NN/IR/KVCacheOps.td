//===- KVCacheOps.td - A paged KV cache --------------------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_NN_IR_KVCACHEOPS_TD
#define SHARDC_DIALECT_NN_IR_KVCACHEOPS_TD

include "shardc/Dialect/NN/IR/NNOpBase.td"

defvar NN_KVCacheTraits =
    [DeclareOpInterfaceMethods<NN_CompositeOpInterface, ["decompose"]>];

def NN_CacheWriteOp : NN_Op<"cache_write", NN_KVCacheTraits # [
    AllTypesMatch<["cache", "result"]>,
    AllElementTypesMatch<["cache", "vectors"]>]> {
  let summary = "Stores tokens' keys or values in a paged KV cache";
  let description = [{
    The cache is `[pages, heads, page size, depth]`, or if it is `transposed`,
    `[pages, heads, depth, page size]`. The vectors are `[tokens, heads, depth]`.
    A token's slot is `page * page size + offset`. One that is outside the cache,
    such as -1, stores nothing.

    ```mlir
    %next = nn.cache_write %cache[%slots], %new
        : tensor<99x2x32x64xf16>[tensor<5xi64>], tensor<5x2x64xf16>
    ```

    All operands may begin with the same further dimensions, to have a cache for
    each replica.
  }];
  let arguments = (ins NN_Tensor:$cache, NN_IndexTensor:$slots,
                       NN_Tensor:$vectors, UnitAttr:$transposed);
  let results = (outs NN_Tensor:$result);
  let assemblyFormat = [{
    (`transposed` $transposed^)? $cache `[` $slots `]` `,` $vectors attr-dict
    `:` type($cache) `` `[` type($slots) `]` `,` type($vectors)
  }];
}

def NN_PagedAttentionOp : NN_Op<"paged_attention", NN_KVCacheTraits # [
    AllElementTypesMatch<["query", "key", "value", "result"]>,
    AllTypesMatch<["counts", "lengths"]>]> {
  let summary = "Causal attention of a flat list of tokens over a paged KV cache";
  let description = [{
    The ragged form of `nn.flash_attention`. The queries are
    `[tokens, heads, depth]`: first the `counts[0]` tokens of sequence 0, then
    those of sequence 1, and so on. They are the last of the sequence's
    `lengths[i]` tokens, whose keys and values are all in the cache. A query sees
    the keys up to its own, or the last `window` of those. Tokens that follow the
    last sequence give zeros.

    ```mlir
    %y = nn.paged_attention %q, %k, %v counts(%c) lengths(%n : tensor<3xi64>)
        block_table(%t : tensor<3x4xi64>) scale = 0.125
        : tensor<7x8x64xf16>, tensor<99x2x32x64xf16>, tensor<99x2x32x64xf16>
        -> tensor<7x8x64xf16>
    ```

    Keys and values are as `nn.cache_write` leaves them, and a row of the block
    table lists a sequence's pages. Groups of heads, `soft_cap` and `sinks`, of
    `[heads]`, are as in `nn.flash_attention`. All operands but the sinks may
    begin with the same further dimensions, to have a cache for each replica.

    Counts, lengths and pages that do not fit give unspecified numbers, but
    nothing outside the operands is read.

    CPUs are fastest with `transposed_keys` in pages of a multiple of 32 tokens.
    A token's result then depends on no other sequence, and not on which tokens of
    its own share the call, bit for bit.
  }];
  let arguments = (ins NN_FloatTensor:$query, NN_FloatTensor:$key,
      NN_FloatTensor:$value, NN_IndexTensor:$counts, NN_IndexTensor:$lengths,
      NN_IndexTensor:$block_table, Optional<NN_FloatTensor>:$sinks,
      F64Attr:$scale, UnitAttr:$transposed_keys,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
      OptionalAttr<F64Attr>:$soft_cap);
  let results = (outs NN_FloatTensor:$result);
  let assemblyFormat = [{
    (`transposed_keys` $transposed_keys^)? $query `,` $key `,` $value
    `counts` `(` $counts `)` `lengths` `(` $lengths `:` type($lengths) `)`
    `block_table` `(` $block_table `:` type($block_table) `)`
    (`sinks` `(` $sinks^ `:` type($sinks) `)`)?
    (`window` `=` $window^)? (`soft_cap` `=` $soft_cap^)? `scale` `=` $scale
    attr-dict `:` type($query) `,` type($key) `,` type($value)
    `->` type($result)
  }];
}

#endif // SHARDC_DIALECT_NN_IR_KVCACHEOPS_TD
