// tiledag_fuzzer --TARGET [--seed-into=FOLDER] LIBFUZZER_ARGUMENT...

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "mutations.h"
#include "targets/targets.h"

namespace {

const tiledag::fuzz::Target* chosen = nullptr;

std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

// libFuzzer passes over arguments that begin with two dashes.
int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  constexpr std::string_view kSeedInto = "--seed-into=";
  for (int i = 1; i < *count; ++i) {
    const std::string argument = (*arguments)[i];
    for (const tiledag::fuzz::Target& target : tiledag::fuzz::kTargets) {
      if (argument == "--" + std::string(target.name)) chosen = &target;
    }
    if (chosen == nullptr || !argument.starts_with(kSeedInto)) continue;
    for (const tiledag::fuzz::Input& input : inputs_of(*chosen))
      std::ofstream(argument.substr(kSeedInto.size()) + "/" + input.name) << input.bytes;
  }
  if (chosen != nullptr) return 0;
  std::fputs("name a target, such as --graph\n", stderr);
  std::exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->attempt(as_text(data, size));
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  if (!chosen->is_text || seed % 4 == 0) return LLVMFuzzerMutate(data, size, most);
  const std::string text = tiledag::fuzz::mutated(std::string(as_text(data, size)), seed);
  return std::copy_n(text.begin(), std::min(text.size(), most), data) - data;
}

}  // extern "C"
