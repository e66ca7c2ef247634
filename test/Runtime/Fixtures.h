//===- Fixtures.h - Tensors, calls and files for tests ----------*- C++ -*-===//

#ifndef SHARDC_TEST_RUNTIME_FIXTURES_H
#define SHARDC_TEST_RUNTIME_FIXTURES_H

#include "shardrt/shardrt.hpp"

#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <vector>

#include <gmock/gmock.h>

namespace shardc::test {

/// Expects `statement` to throw an error whose message contains `text`.
#define EXPECT_ERROR(statement, text)                                          \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<std::exception>(      \
                                      testing::HasSubstr(text)))

template <typename T>
struct HostTensor {
  /// Holds `first`, `first + 1` and so on.
  explicit HostTensor(std::vector<int64_t> dims, T first = 1)
      : shape(std::move(dims)),
        values(std::reduce(shape.begin(), shape.end(), int64_t(1),
                           std::multiplies())) {
    std::iota(values.begin(), values.end(), first);
  }

  operator shardrt_tensor() {
    shardrt_dtype dtype = std::is_same_v<T, float>    ? SHARDRT_F32
                          : std::is_same_v<T, double> ? SHARDRT_F64
                                                      : SHARDRT_I64;
    return {dtype, uint32_t(shape.size()), shape.data(), values.data()};
  }

  std::vector<T> times(T factor) const {
    std::vector<T> products = values;
    for (T &product : products)
      product *= factor;
    return products;
  }

  std::vector<int64_t> shape;
  std::vector<T> values;
};

using Floats = HostTensor<float>;
using Tensors = std::vector<shardrt_tensor>;

/// For outputs: far from any value that a test expects.
inline constexpr float kUnwritten = -1e7f;

inline shardrt_call makeCall(const Tensors &inputs, const Tensors &outputs = {},
                             const char *entry = nullptr) {
  return {sizeof(shardrt_call), entry,          inputs.size(),
          inputs.data(),        outputs.size(), outputs.data()};
}

inline void run(const shardrt::Instance &instance, const Tensors &inputs,
                const Tensors &outputs, const char *entry = nullptr) {
  shardrt_call call = makeCall(inputs, outputs, entry);
  shardrt::check(shardrt_instance_run(instance.get(), &call));
}

inline std::string readFile(const std::string &path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

class TemporaryDirectory {
public:
  TemporaryDirectory() : path(testing::TempDir() + "shardrt-XXXXXX") {
    if (!mkdtemp(path.data()))
      throw std::system_error(errno, std::generic_category(), path);
  }
  ~TemporaryDirectory() { std::filesystem::remove_all(path); }

  std::string operator/(const std::string &name) const {
    return path + "/" + name;
  }

  /// Returns the file's path.
  template <typename Bytes>
  std::string write(const std::string &name, const Bytes &bytes) const {
    std::ofstream(*this / name, std::ios::binary)
        << std::string(bytes.begin(), bytes.end());
    return *this / name;
  }

  ptrdiff_t countFiles() const {
    return std::distance(std::filesystem::directory_iterator(path), {});
  }

private:
  std::string path;
};

} // namespace shardc::test

#endif // SHARDC_TEST_RUNTIME_FIXTURES_H
