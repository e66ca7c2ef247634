//===- Attention.h - The step that attends ----------------------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_ATTENTION_H
#define SHARDC_LIB_RUNTIME_ATTENTION_H

#include "AddressMap.h"
#include "Device.h"

namespace shardc::runtime {

void runAttention(const format::Attention &attention, RankSizes sizes,
                  const AddressMap &addresses, Device &device);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_ATTENTION_H
