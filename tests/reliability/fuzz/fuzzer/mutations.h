#pragma once

#include <string>

namespace tiledag::fuzz {

/// Changes a number, a dtype, a shape or a node. Unlike a changed byte, that mostly leaves a text
/// that parses, and so reaches what lies behind the parser.
std::string mutated(std::string text, unsigned seed);

}  // namespace tiledag::fuzz
