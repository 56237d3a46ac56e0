#include "ptx/tokens.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace cuda_sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

size_t token_length(std::string_view rest) {
  if (rest[0] == '"') return std::min(rest.find('"', 1), rest.size() - 1) + 1;
  size_t length = 0;
  while (length < rest.size()) {
    if (in_word(rest[length])) {
      ++length;
    } else if (length > 0 && rest.substr(length, 2) == "::") {
      length += 2;
    } else {
      break;
    }
  }
  return std::max<size_t>(length, 1);
}

}  // namespace

std::optional<Type> Type::named(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> kTypes[] = {{"b32", {kBits, 32}},
                                                                 {"f32", kF32},
                                                                 {"s32", {kSigned, 32}},
                                                                 {"u32", kU32},
                                                                 {"b64", {kBits, 64}},
                                                                 {"s64", {kSigned, 64}},
                                                                 {"u64", kU64},
                                                                 {"f64", kF64},
                                                                 {"pred", kPred},
                                                                 {"b16", {kBits, 16}},
                                                                 {"s16", {kSigned, 16}},
                                                                 {"u16", {kUnsigned, 16}},
                                                                 {"b8", {kBits, 8}},
                                                                 {"s8", {kSigned, 8}},
                                                                 {"u8", {kUnsigned, 8}},
                                                                 {"f16", kF16},
                                                                 {"bf16", kBf16},
                                                                 {"tf32", {kTf32, 32}},
                                                                 {"f16x2", {kIeee, 16, 2}},
                                                                 {"bf16x2", {kBrain, 16, 2}},
                                                                 {"f32x2", {kIeee, 32, 2}},
                                                                 {"e4m3x2", {kE4m3, 8, 2}},
                                                                 {"e5m2x2", {kE5m2, 8, 2}},
                                                                 {"s16x2", {kSigned, 16, 2}},
                                                                 {"u16x2", {kUnsigned, 16, 2}}};
  for (const auto& [spelling, type] : kTypes) {
    if (spelling == name) return type;
  }
  return std::nullopt;
}

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (text.starts_with("/*")) {
      length = std::min(text.find("*/", 2), text.size() - 2) + 2;
    } else if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
      length = token_length(text);
      tokens.push_back({text.substr(0, length), line});
    }
    line += static_cast<int>(std::count(text.begin(), text.begin() + length, '\n'));
    text.remove_prefix(length);
  }
  return tokens;
}

std::string_view Cursor::peek(size_t ahead) const {
  return at_ + ahead < tokens_.size() ? tokens_[at_ + ahead].text : std::string_view();
}

int Cursor::line() const {
  return tokens_.empty() ? 1 : tokens_[std::max<size_t>(at_, 1) - 1].line;
}

std::string_view Cursor::next() {
  if (done()) reject("the text ends too soon");
  return tokens_[at_++].text;
}

bool Cursor::accept(std::string_view text) {
  if (peek() != text) return false;
  ++at_;
  return true;
}

void Cursor::expect(std::string_view text) {
  if (!accept(text)) reject("expected '", text, "' but found '", peek(), "'");
}

bool Cursor::at_number() const { return !done() && (peek() == "-" || is_digit(peek()[0])); }

u64 Cursor::integer() {
  const Literal literal = read_literal(*this);
  if (literal.float_bits != 0) reject("expected an integer");
  return literal.bits;
}

void Cursor::skip_line() {
  const int current = line();
  while (!done() && tokens_[at_].line == current) ++at_;
}

void Cursor::skip_statement() {
  while (!accept(";")) next();
}

std::span<const Token> Cursor::braces() {
  const size_t start = at_;
  expect("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view text = next();
    depth += static_cast<int>(text == "{") - static_cast<int>(text == "}");
  }
  return tokens_.subspan(start, at_ - start);
}

u64 Literal::as(Type type) const {
  if (type == kPred) return bits != 0;
  if (float_bits == 64 && type == kF32) {
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(bits)));
  }
  if (float_bits == 32 && type == kF64) {
    return std::bit_cast<u64>(double{std::bit_cast<float>(static_cast<uint32_t>(bits))});
  }
  return bits;
}

Literal read_literal(Cursor& cursor) {
  const bool negative = cursor.accept("-");
  const std::string_view word = cursor.next();
  const char* begin = &word.front();
  const char* end = begin + word.size() - (word.ends_with('U') ? 1 : 0);
  const char prefix = word.size() > 2 && word[0] == '0' ? static_cast<char>(word[1] | 0x20) : ' ';
  Literal literal;
  std::from_chars_result parsed{};
  if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
    literal.float_bits = prefix == 'f' ? 32 : prefix == 'd' ? 64 : 0;
    parsed = std::from_chars(begin + 2, end, literal.bits, prefix == 'b' ? 2 : 16);
  } else if (word.find('.') != std::string_view::npos) {
    double value = 0;
    parsed = std::from_chars(begin, end, value);
    literal = {std::bit_cast<u64>(value), 64};
  } else {
    parsed = std::from_chars(begin, end, literal.bits, word[0] == '0' ? 8 : 10);
  }
  if (parsed.ec != std::errc() || parsed.ptr != end) cursor.reject("bad number '", word, "'");
  if (negative) {
    literal.bits = literal.float_bits == 0 ? 0 - literal.bits
                                           : literal.bits ^ (u64{1} << (literal.float_bits - 1));
  }
  return literal;
}

Variable read_variable(Cursor& cursor) {
  Variable variable;
  u64 count = 1;
  bool describes_pointee = false;
  while (cursor.peek().starts_with('.')) {
    const std::string_view word = cursor.next().substr(1);
    if (word.starts_with("ptr")) describes_pointee = true;
    if (word.ends_with("align")) {
      const u64 alignment = cursor.integer();
      if (!describes_pointee) variable.alignment = alignment;
    } else if (word == "v2" || word == "v4") {
      count = word[1] - '0';
    } else if (const auto type = Type::named(word)) {
      variable.type = *type;
    } else if (!describes_pointee) {
      cursor.reject("unknown attribute '.", word, "'");
    }
  }
  variable.name = cursor.next();
  if (variable.type.bytes() == 0) cursor.reject("'", variable.name, "' has no type");
  variable.bytes = count * variable.type.bytes();
  variable.alignment = std::max(variable.alignment, variable.bytes);
  while (cursor.accept("[")) {
    variable.bytes *= cursor.peek() == "]" ? 0 : cursor.integer();
    cursor.expect("]");
  }
  return variable;
}

}  // namespace cuda_sim
