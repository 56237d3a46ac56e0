// PTX text as words and punctuation, and the declarations that appear at every level of it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "fault.h"
#include "ptx/program.h"

namespace cuda_sim {

struct Token {
  std::string_view text;
  int line;
};

std::vector<Token> tokenize(std::string_view text);

class Cursor {
 public:
  explicit Cursor(std::span<const Token> tokens) : tokens_(tokens) {}

  bool done() const { return at_ == tokens_.size(); }
  std::string_view peek(size_t ahead = 0) const;
  int line() const;
  std::string_view next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  bool at_number() const;
  u64 integer();
  void skip_line();
  void skip_statement();
  // Consumes a group in braces, and returns it with its braces.
  std::span<const Token> braces();

  template <class... Parts>
  [[noreturn]] void reject(Parts... parts) const {
    fail(kInvalidPtx, "PTX line ", line(), ": ", parts...);
  }

 private:
  std::span<const Token> tokens_;
  size_t at_ = 0;
};

struct Literal {
  u64 bits = 0;
  int float_bits = 0;  // 0 for an integer

  u64 as(Type type) const;
};

Literal read_literal(Cursor& cursor);

// What follows a state space: ".align 8 .b8 name[16]".
struct Variable {
  std::string_view name;
  Type type;
  u64 alignment = 1;
  u64 bytes = 0;  // 0 for "name[]"
};

Variable read_variable(Cursor& cursor);

constexpr u64 align_up(u64 value, u64 alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

}  // namespace cuda_sim
