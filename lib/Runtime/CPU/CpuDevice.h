//===- CpuDevice.h - The host's processor as a device -----------*- C++ -*-===//

#ifndef SHARDC_LIB_RUNTIME_CPU_CPUDEVICE_H
#define SHARDC_LIB_RUNTIME_CPU_CPUDEVICE_H

#include "Device.h"
#include "Schema.h"

namespace shardc::runtime {

/// Works on the thread that calls it, so one such device serves all ranks.
std::unique_ptr<Device> createCpuDevice(const format::Program &program);

} // namespace shardc::runtime

#endif // SHARDC_LIB_RUNTIME_CPU_CPUDEVICE_H
