//===- Tiles.h - Vectors in shared memory -----------------------*- C++ -*-===//

#ifndef SHARDC_LIB_CODEGEN_GPU_ATTENTION_TILES_H
#define SHARDC_LIB_CODEGEN_GPU_ATTENTION_TILES_H

#include "../GridBuilder.h"

namespace shardc::codegen {

/// Room for `count` vectors of a tensor, in one buffer or in several.
struct Tile {
  Tile(GridBuilder &builder, Value tensor, int64_t count, int64_t numBuffers,
       const SymbolRanges &ranges);
  /// The same for `depth` elements of each vector.
  Tile(GridBuilder &builder, Value tensor, int64_t count, int64_t depth,
       int64_t numBuffers);

  /// The same tile in another of its buffers.
  Tile inBuffer(const Index &number) const;

  /// Starts to load the vectors from `first` on, of the matrix at `batch`, with
  /// zeros for what the tensor lacks. All threads take part.
  void startLoading(GridBuilder &builder, const Coordinates &batch,
                    const Index &first) const;

  /// These fill the lanes' elements at `to`.
  void startCopying(GridBuilder &builder, ElementEmitter &emitter, Value source,
                    const Index &from, const Index &to) const;
  void storeZeros(GridBuilder &builder, LaneSet &lanes, const Index &to) const;

  bool suitsTensorCores() const {
    return storage.elementType.getIntOrFloatBitWidth() == 16;
  }

  Value tensor;
  int64_t count, depth, pitch;
  Storage storage;
};

/// Waits for the thread's own share of all tiles. A barrier must follow.
void finishLoading(GridBuilder &builder);

/// An LLVM pointer to an element in global or shared memory.
Value buildPointer(GridBuilder &builder, const Storage &storage,
                   const Index &position);

/// The position in `tensor` that has the coordinates `batch`, and then `last`.
Index locate(Value tensor, Coordinates batch, ArrayRef<Index> last);

/// The longest run up to `most` that vectors of `tensor` are a multiple of.
unsigned chooseRun(Value tensor, unsigned most);

} // namespace shardc::codegen

#endif // SHARDC_LIB_CODEGEN_GPU_ATTENTION_TILES_H
