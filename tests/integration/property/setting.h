#pragma once

#include <cstdlib>
#include <string>

namespace tiledag::test {

inline int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : otherwise;
}

/// Each variant of the machine draws cases of its own.
inline int first_seed() {
  return setting("TILEDAG_TEST_SEED",
                 setting("TILEDAG_SIM_ARCH", std::getenv("TILEDAG_CPU") != nullptr ? 2 : 1));
}

}  // namespace tiledag::test
