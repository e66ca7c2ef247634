//===- Residuals.h - What rounding dropped from trained halves --*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_SESSION_RESIDUALS_H
#define SHARDC_LIB_RUNTIME_SESSION_RESIDUALS_H

#include "Execution/RankWeights.h"
#include "Program/Program.h"

namespace shardc::runtime {

/// Zeroes a rank's part of the optimizer's residual for `weight`, if it has
/// one. The next step would otherwise add it to a value that has replaced the
/// one from which it was rounded off.
inline void clearResidual(const Program &program, size_t weight,
                          const RankWeights &weights, Device &device) {
  const auto &tensors = *program.getSchema().weights();
  if (!tensors[weight]->is_trained())
    return;
  std::string name = "optimizer.residual." + tensors[weight]->name()->str();
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i]->name()->string_view() != name)
      continue;
    if (int64_t bytes = weights.getRegion(i).getBytes()) {
      device.fill({}, weights.getData(i), bytes);
      device.synchronize();
    }
  }
}

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_SESSION_RESIDUALS_H
