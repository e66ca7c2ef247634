//===- Handle.cpp - What all of cuSOLVER's routines have in common --------===//

#include "StandIns/Cusolver/Handle.h"

#include "StandIns/Cusolver/Control.h"

#include <cmath>
#include <cstring>
#include <set>

using namespace shardc::standin;
using namespace shardc::standin::cusolver;

struct cusolverDnContext {
  int device;
  CUstream stream = nullptr;
};

/// The driver's lock guards it.
static std::set<cusolverDnHandle_t> &getHandles() {
  static auto *handles = new std::set<cusolverDnHandle_t>;
  return *handles;
}

static cusolverStatus_t violate(const std::string &message) {
  reportViolation("cuSOLVER: " + message);
  return CUSOLVER_STATUS_EXECUTION_FAILED;
}

std::vector<double> Matrix::read(DeviceMemory &memory) const {
  std::vector<double> values(size_t(rows) * columns);
  size_t bytes = rows * sizeof(double);
  for (size_t column = 0; column < size_t(columns) && rows > 0; ++column)
    std::memcpy(&values[column * rows],
                memory.read(data + column * leading, bytes), bytes);
  return values;
}

void Matrix::write(DeviceMemory &memory,
                   const std::vector<double> &values) const {
  size_t bytes = rows * sizeof(double);
  for (size_t column = 0; column < size_t(columns) && rows > 0; ++column)
    std::memcpy(
        memory.write(const_cast<double *>(data) + column * leading, bytes),
        &values[column * rows], bytes);
}

void Matrix::destroy(DeviceMemory &memory) const {
  write(memory, std::vector<double>(size_t(rows) * columns, NAN));
}

int cusolver::countWorkspace(int rows, int columns) {
  return (rows + columns + 1) * (columns % 2 ? 8 : 1);
}

cusolverStatus_t cusolver::checkHandle(cusolverDnHandle_t handle) {
  auto lock = lockDriver();
  if (!getHandles().contains(handle))
    return CUSOLVER_STATUS_NOT_INITIALIZED;
  if (handle->device != getCurrentDevice())
    return violate("the handle's GPU is not the current one");
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolver::submit(cusolverDnHandle_t handle, Routine routine) {
  if (cusolverStatus_t status = checkHandle(handle))
    return status;
  if (routine.workspaceLength < routine.neededWorkspace)
    return CUSOLVER_STATUS_INVALID_VALUE;
  if (isCapturing(handle->stream))
    return violate(routine.name + std::string(" cannot be captured"));
  CUresult result = enqueue(
      handle->stream,
      {routine.name, [routine](DeviceMemory &memory) {
         getVector(routine.workspace, routine.neededWorkspace).destroy(memory);
         int info = routine.run(memory);
         std::memcpy(memory.write(routine.info, sizeof(info)), &info,
                     sizeof(info));
         return Progress::Done;
       }});
  return result == CUDA_SUCCESS ? CUSOLVER_STATUS_SUCCESS
                                : CUSOLVER_STATUS_EXECUTION_FAILED;
}

int64_t standInCountCusolverHandles() {
  auto lock = lockDriver();
  return getHandles().size();
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle) {
  auto lock = lockDriver();
  std::optional<int> device = getCurrentDevice();
  if (!device)
    return violate("with no current context, a handle would be for GPU 0");
  getHandles().insert(*handle = new cusolverDnContext{*device});
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  auto lock = lockDriver();
  if (cusolverStatus_t status = checkHandle(handle))
    return status;
  getHandles().erase(handle);
  delete handle;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle,
                                     cudaStream_t stream) {
  if (cusolverStatus_t status = checkHandle(handle))
    return status;
  handle->stream = stream;
  return CUSOLVER_STATUS_SUCCESS;
}
