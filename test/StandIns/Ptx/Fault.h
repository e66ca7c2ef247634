//===- Fault.h - Why PTX did not load or run --------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_FAULT_H
#define SHARDC_TEST_STANDINS_PTX_FAULT_H

#include <cstdint>
#include <sstream>
#include <stdexcept>

namespace shardc::ptx {

/// Prints an address.
struct Hex {
  uint64_t value;
};
inline std::ostream &operator<<(std::ostream &stream, Hex hex) {
  return stream << "0x" << std::hex << hex.value << std::dec;
}

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream stream;
  ((stream << parts), ...);
  return stream.str();
}

struct Fault : std::runtime_error {
  enum Kind {
    /// The text is wrong, or uses what is not implemented here.
    InvalidPtx,
    IllegalAddress,
    Misaligned,
    Trap,
    Hang,
    /// A GPU might not notice it: a race, say.
    Undefined,
  };

  Fault(Kind kind, const std::string &message)
      : std::runtime_error(message), kind(kind) {}

  Kind kind;
};

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Fault::Kind kind,
                                                 Parts... parts) {
  throw Fault(kind, concat(parts...));
}

template <typename... Parts>
[[noreturn]] void reject(Parts... parts) {
  fail(Fault::InvalidPtx, parts...);
}

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_FAULT_H
