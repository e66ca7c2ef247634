//===- Fixture.h - What the driver's tests share ----------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_DRIVERTESTS_FIXTURE_H
#define SHARDC_TEST_STANDINS_DRIVERTESTS_FIXTURE_H

#include "StandIns/Driver/Control.h"
#include "StandIns/Driver/Operation.h"

#include <gmock/gmock.h>

#define EXPECT_OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace shardc::standin {

/// Starts with a fresh driver whose work runs only when it is waited for, and
/// with device 0's context current.
class DriverTest : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override;

  /// Starts afresh with `SHARDC_STAND_IN_<name>` set.
  void restartWith(const char *name, const std::string &value);
  void restart();
  CUcontext pushContext(int device);

  CUdeviceptr allocate(size_t bytes);
  CUstream makeStream(unsigned flags = CU_STREAM_NON_BLOCKING);
  CUevent record(CUstream stream);

  template <typename T>
  CUdeviceptr upload(const std::vector<T> &values) {
    CUdeviceptr address = allocate(values.size() * sizeof(T));
    EXPECT_OK(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
    EXPECT_OK(cuCtxSynchronize());
    return address;
  }

  template <typename T>
  std::vector<T> download(CUdeviceptr address, size_t count) {
    std::vector<T> values(count);
    EXPECT_OK(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
    return values;
  }

  CUfunction load(const std::string &ptx, const char *name = "test");

  /// The text of a kernel `test` with this body. It has the registers `h`, `r`,
  /// `d` and `p` 0 to 15, of 16, 32, 64 and 1 bits. `tid` and `bid` number the
  /// thread and the block, and `data` is its parameter. `own` points to the
  /// thread's word of that, and `slot` to its word of the shared array `s`.
  static std::string wrap(const std::string &body);

  CUresult launch(CUfunction function, CUdeviceptr data, unsigned threads,
                  unsigned blocks = 1, unsigned sharedBytes = 0,
                  CUstream stream = nullptr);

  /// Runs `body` on words that count up from 0, and gives each thread's `r0`.
  std::vector<uint32_t> run(const std::string &body, unsigned threads = 32,
                            unsigned blocks = 1);

  /// Waits for the device, which must have failed in this way.
  void expectViolation(CUresult error, const std::string &message);

private:
  std::vector<std::string> variables;
};

} // namespace shardc::standin

#endif // SHARDC_TEST_STANDINS_DRIVERTESTS_FIXTURE_H
