//===- ParserGuard.cpp - Ends a failed parse in an error ------------------===//

#include "shardc/Support/ParserGuard.h"

#include <cstdlib>
#include <string_view>
#include <tuple>
#include <unistd.h>

using namespace shardc;

static void giveUp(int) {
  constexpr std::string_view message =
      "error: the parser crashed; please report this unless a syntax error is "
      "shown above\n";
  std::ignore = write(STDERR_FILENO, message.data(), message.size());
  _exit(EXIT_FAILURE);
}

ParserGuard::ParserGuard() {
  struct sigaction action{};
  action.sa_handler = giveUp;
  // LLVM has set a stack aside, so this also runs when the main one is full.
  action.sa_flags = SA_ONSTACK;
  sigaction(SIGSEGV, &action, &previous);
}

ParserGuard::~ParserGuard() { sigaction(SIGSEGV, &previous, nullptr); }
