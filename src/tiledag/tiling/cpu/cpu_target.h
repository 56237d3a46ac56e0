#pragma once

#include <cstdint>
#include <string>

namespace tiledag::detail {

enum class InstructionSet : uint8_t { sse2, avx2, avx512, neon };

/// What the planner and the code generator know of a processor.
struct CpuTarget {
  std::string processor;  ///< LLVM's name
  std::string features;   ///< LLVM's list, such as "+avx2,-xop"
  InstructionSet instructions = InstructionSet::avx2;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 1 << 20;
  int64_t last_level_bytes = 32 << 20;
  /// For tests: the code is AVX-512's, but the processor has AVX2, and LLVM splits each vector.
  bool splits_vectors = false;

  int vector_bytes() const {
    return instructions == InstructionSet::avx512 ? 64
           : instructions == InstructionSet::avx2 ? 32
                                                  : 16;
  }
  int vector_registers() const { return instructions >= InstructionSet::avx512 ? 32 : 16; }
  bool is_x86() const { return instructions != InstructionSet::neon; }
  bool has_feature(const std::string& feature) const {
    const auto lists = [&](const char* sign) {
      return ("," + features + ",").find(sign + feature + ",") != std::string::npos;
    };
    return lists(",+") && !lists(",-");
  }
  std::string name() const {
    constexpr const char* kNames[] = {"SSE2", "AVX2", "AVX-512", "NEON"};
    return processor + ", " + kNames[static_cast<int>(instructions)];
  }
};

inline constexpr int kCacheLineBytes = 64;

}  // namespace tiledag::detail
