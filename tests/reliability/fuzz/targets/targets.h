#pragma once

// What scripts/fuzz feeds with random bytes, and the tests with the inputs that are kept.

#include <string>
#include <string_view>
#include <vector>

namespace tiledag::fuzz {

// Each returns whether its input was accepted. A refusal is an Error, which it catches. Any other
// exception is a fault.

/// A .npy file.
bool try_npy(std::string_view bytes);
/// A .tdg file. Its comments "#: WORD" are the words of a call, as in try_call; a shape has no
/// dtype.
bool try_graph(std::string_view bytes);
/// One SPEC.
bool try_spec(std::string_view bytes);
/// A library operator's name, then a word on each line.
bool try_settings(std::string_view bytes);
/// An entry of the disk cache: "KEY\nCONTENTS\nDAMAGE".
bool try_cache_entry(std::string_view bytes);

struct Target {
  std::string_view name;
  bool (*attempt)(std::string_view bytes);
  bool is_text;
};

inline constexpr Target kTargets[] = {{"npy", try_npy, false},
                                      {"graph", try_graph, true},
                                      {"spec", try_spec, true},
                                      {"settings", try_settings, true},
                                      {"cache_entry", try_cache_entry, false}};

struct Input {
  /// It begins with "refused" if the target must refuse it. It must accept all others.
  std::string name;
  std::string bytes;
};

/// The files of inputs/TARGET, and what the library's operators give.
std::vector<Input> inputs_of(const Target& target);

}  // namespace tiledag::fuzz
