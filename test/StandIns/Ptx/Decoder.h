//===- Decoder.h - From the text of a kernel to its code --------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_DECODER_H
#define SHARDC_TEST_STANDINS_PTX_DECODER_H

#include "Module.h"

namespace shardc::ptx {

/// Decodes the entry `name`, with all that it calls.
Kernel decodeKernel(const Module &module, std::string_view name);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_DECODER_H
