//===- QuantizedProduct.h - A product with quantized weights ----*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_DEVICES_CPU_QUANTIZEDPRODUCT_H
#define SHARDC_LIB_RUNTIME_DEVICES_CPU_QUANTIZEDPRODUCT_H

#include "Base/QuantizedPart.h"
#include "Devices/CPU/TiledProduct.h"
#include "Devices/CPU/Tiles/IntegerTiles.h"

namespace shardc::runtime {

/// Like `multiplyInTiles`, where `product.rhs` is a position in `weights`. An
/// element of the result does not depend on the other rows and columns.
void multiplyQuantized(const Product &product, const QuantizedPart &weights,
                       const TileKernels &floatKernels,
                       const IntegerKernels &kernels,
                       ProductWorkspace &workspace);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_DEVICES_CPU_QUANTIZEDPRODUCT_H
