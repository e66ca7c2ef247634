//===- LibraryCall.h - The step that sorts or factors -----------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_LIBRARYCALL_H
#define SHARDC_LIB_RUNTIME_LIBRARYCALL_H

#include "AddressMap.h"
#include "Device.h"

namespace shardc::runtime {

/// What `device` needs for `call`, whatever the symbols are.
int64_t countWorkspaceBytes(const format::LibraryCall &call,
                            const Device &device);

void runLibraryCall(const format::LibraryCall &call, RankSizes sizes,
                    const AddressMap &addresses, Device &device,
                    std::byte *workspace, int32_t *status);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_LIBRARYCALL_H
