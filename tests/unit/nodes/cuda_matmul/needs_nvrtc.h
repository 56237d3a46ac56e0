#pragma once

#include <tiledag/runtime/cuda/nvrtc.h>

#include "support/devices.h"

namespace tiledag::test {

class NeedsNvrtc : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string missing = error_of([] { detail::Nvrtc::get(); }); !missing.empty()) {
      GTEST_SKIP() << missing;
    }
  }
};

}  // namespace tiledag::test
