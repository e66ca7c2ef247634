//===- Modules.cpp - Loading PTX, and launching kernels -------------------===//

#include "Driver.h"

#include <cstdio>
#include <cstring>

using namespace shardc;
using namespace shardc::standin;

/// Each rank of each instance loads the same text, which need be decoded once.
static std::shared_ptr<ptx::Module> parse(std::string_view text) {
  static auto &recent = *new std::deque<std::shared_ptr<ptx::Module>>;
  auto found = std::ranges::find_if(
      recent, [&](auto &module) { return module->text == text; });
  std::shared_ptr<ptx::Module> module;
  if (found == recent.end()) {
    module = std::make_shared<ptx::Module>(std::string(text));
  } else {
    module = *found;
    recent.erase(found);
  }
  recent.push_front(module);
  recent.resize(std::min<size_t>(recent.size(), 16));
  return module;
}

/// PTX 8.4 came with CUDA 12.4, and so on, except that 12.6 brought none.
static int getNewestPtx(int driverVersion) {
  int major = driverVersion / 1000, minor = driverVersion % 1000 / 10;
  return (major - 4) * 10 + minor - (major == 12 && minor >= 6);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image,
                            unsigned numOptions, CUjit_option *options,
                            void **values) {
  return call(__func__, [&](Driver &driver) {
    LoadedModule loaded{driver.requireDevice(), nullptr};
    CUmodule &result = output(module);
    require(image, "the image is null");
    char *log = nullptr;
    size_t logBytes = 0;
    for (unsigned i = 0; i < numOptions; ++i) {
      if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
        log = static_cast<char *>(values[i]);
      if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        logBytes = unsigned(reinterpret_cast<uintptr_t>(values[i]));
    }
    auto refuseCode = [&](CUresult error, const std::string &reason) {
      if (!log)
        refuse(error, reason);
      std::snprintf(log, logBytes, "%s", reason.c_str());
      refuse(error);
    };

    try {
      loaded.code = parse(static_cast<const char *>(image));
    } catch (const ptx::Fault &fault) {
      refuseCode(CUDA_ERROR_INVALID_PTX, fault.what());
    }
    const ptx::Module &code = *loaded.code;
    int capability = driver.settings.capability;
    if (code.version > getNewestPtx(driver.settings.driverVersion))
      refuseCode(CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                 "the PTX is newer than the driver");
    if (code.target > capability ||
        (code.isTargetExact && code.target != capability))
      refuseCode(CUDA_ERROR_INVALID_PTX,
                 concat("code for sm_", code.target, " cannot run on sm_",
                        capability));

    if (!code.globals.empty()) {
      const Allocation *globals = driver.allocations.allocate(
          Allocation::ModuleGlobals, loaded.device, code.globals.size());
      if (!globals)
        refuse(CUDA_ERROR_OUT_OF_MEMORY);
      std::ranges::copy(code.globals, globals->data);
      loaded.globalsAddress = globals->range.begin;
    }
    result = driver.modules.add(std::move(loaded));
  });
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    int device = driver.modules.get(handle).device;
    driver.wait(device, driver.scheduler.getIssued(device));
    const LoadedModule &module = driver.modules.get(handle);
    for (auto [kernel, function] : module.functions)
      driver.functions.erase(function);
    driver.allocations.free(module.globalsAddress);
    driver.modules.erase(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle,
                             const char *name) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    LoadedModule &module = driver.modules.get(handle);
    require(name, "the name is null");
    const ptx::Kernel *kernel;
    try {
      kernel = module.code->getKernel(name);
    } catch (const ptx::Fault &fault) {
      refuse(CUDA_ERROR_INVALID_PTX, fault.what());
    }
    if (!kernel)
      refuse(CUDA_ERROR_NOT_FOUND);
    CUfunction &known = module.functions[kernel];
    if (!known)
      known = driver.functions.add({module.device, module.code, kernel,
                                    module.globalsAddress,
                                    (48 << 10) - kernel->staticSharedBytes});
    output(function) = known;
  });
}

CUresult cuFuncLoad(CUfunction function) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    driver.functions.get(function);
  });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute,
                            CUfunction handle) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    const Function &function = driver.functions.get(handle);
    const std::map<CUfunction_attribute, int> values = {
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function.kernel->maxThreads},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
         function.kernel->staticSharedBytes},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
         function.maxDynamicSharedBytes}};
    if (!values.contains(attribute))
      refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute,
             " is not implemented");
    output(value) = values.at(attribute);
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute,
                            int value) {
  return call(__func__, [&](Driver &driver) {
    driver.requireDevice();
    Function &function = driver.functions.get(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
      return require(value >= -1 && value <= 100, "it is not a percentage");
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "attribute ", attribute, " cannot be set");
    require(value >= 0 && function.kernel->staticSharedBytes + value <=
                              driver.getMaxSharedBytes(),
            "a block cannot have ", value, " more bytes of shared memory");
    function.maxDynamicSharedBytes = value;
  });
}

static void checkLimits(const Function &function, const ptx::Launch &launch) {
  const ptx::Kernel &kernel = *function.kernel;
  auto check = [&](const char *what, ptx::Dim3 sizes, ptx::Dim3 limits) {
    for (int dim = 0; dim < 3; ++dim)
      require(sizes[dim] && sizes[dim] <= limits[dim], "kernel ", kernel.name,
              " has a ", what, " whose ", "xyz"[dim], " is ", sizes[dim]);
  };
  check("grid", launch.grid, {INT32_MAX, 65535, 65535});
  check("block", launch.block, {1024, 1024, 64});
  uint32_t threads = launch.block[0] * launch.block[1] * launch.block[2];
  require(threads <= kernel.maxThreads &&
              kernel.requiredBlock.value_or(launch.block) == launch.block,
          "kernel ", kernel.name, " does not take this block of ", threads,
          " threads");
  require(launch.dynamicSharedBytes <= function.maxDynamicSharedBytes,
          "kernel ", kernel.name, " may have only ",
          function.maxDynamicSharedBytes, " bytes of dynamic shared memory");
}

static std::vector<std::byte> gatherParameters(const ptx::Kernel &kernel,
                                               void **pointers, void **extra) {
  if (extra)
    refuse(CUDA_ERROR_NOT_SUPPORTED,
           "a buffer of parameters is not implemented");
  std::vector<std::byte> bytes(kernel.parameterBytes);
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    require(pointers && pointers[i], "kernel ", kernel.name,
            " lacks parameter ", i);
    std::memcpy(&bytes[kernel.parameters[i].offset], pointers[i],
                kernel.parameters[i].bytes);
  }
  return bytes;
}

static void run(Driver &driver, const ptx::Kernel &kernel, ptx::Launch &launch,
                Footprint &footprint) {
  StandInCounters &counters = driver.counters;
  launch.findMapping = [&](Range range) { return footprint.map(range); };
  launch.seed = driver.scheduler.drawSeed();
  launch.timeLimit = driver.settings.hangTime;
  ptx::LaunchReport report = ptx::run(kernel, launch);
  ++counters.launches;
  counters.instructions += report.instructions;
  counters.bytesRead += report.reads.bytes;
  counters.bytesWritten += report.writes.bytes;
  counters.loads += report.reads.requests;
  counters.stores += report.writes.requests;
  counters.sectorsRead += report.reads.sectors;
  counters.sectorsWritten += report.writes.sectors;
  footprint.reads = std::move(report.reads.ranges);
  footprint.writes = std::move(report.writes.ranges);
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes,
                        CUstream streamHandle, void **parameters,
                        void **extra) {
  return call(__func__, [&](Driver &driver) {
    Stream &stream = driver.getOwnStream(streamHandle);
    const Function &function = driver.functions.get(handle);
    if (function.device != stream.device)
      refuse(CUDA_ERROR_INVALID_HANDLE, "the kernel was loaded on device ",
             function.device);
    ptx::Launch launch;
    launch.grid = {gridX, gridY, gridZ};
    launch.block = {blockX, blockY, blockZ};
    launch.dynamicSharedBytes = sharedBytes;
    launch.globalsAddress = function.globalsAddress;
    checkLimits(function, launch);
    launch.parameters = gatherParameters(*function.kernel, parameters, extra);
    auto runKernel = [&driver, function, launch](DeviceMemory &memory) mutable {
      run(driver, *function.kernel, launch, static_cast<Footprint &>(memory));
      return Progress::Done;
    };
    driver.enqueue(stream,
                   {"kernel " + function.kernel->name, std::move(runKernel)});
  });
}
