#include "mutations.h"

#include <fmt/core.h>

#include <cctype>
#include <random>

#include <tiledag/dag/text/graph_text.h>

namespace tiledag::fuzz {
namespace {

constexpr std::string_view kSmallNumbers[] = {"0", "1", "1", "2", "3", "4", "5", "16", "17", "64"};
constexpr std::string_view kEdgeNumbers[] = {"-1",
                                             "-2",
                                             "65537",
                                             "2147483647",
                                             "2147483648",
                                             "4294967296",
                                             "3037000499",
                                             "1099511627776",
                                             "1152921504606846975",
                                             "4611686018427387904",
                                             "9223372036854775807",
                                             "-9223372036854775808"};

class Mutator {
 public:
  Mutator(std::string text, unsigned seed) : text_(std::move(text)), random_(seed) {}

  std::string run() && {
    // Compiling takes a hundred times as long as the rest, so few texts ask for it.
    if (const size_t word = text_.rfind("compile\n"); word != std::string::npos && below(4) != 0)
      text_.erase(text_.rfind('\n', word) + 1);
    const bool is_graph = text_.find("\noutput") != std::string::npos;
    switch (below(is_graph ? 10 : 5)) {
      case 0: change_dtype(); break;
      case 1: change_shape(); break;
      case 2: is_graph ? change_number('[') : change_number('='); break;
      case 3:
      case 4: change_number('\0'); break;
      case 5: change_operand(); break;
      default: insert_node();
    }
    if (text_.ends_with('\n') && below(32) == 0) text_ += is_graph ? "#: compile\n" : "compile\n";
    return std::move(text_);
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  template <class Range>
  const auto& one_of(const Range& range) {
    return range[below(std::size(range))];
  }
  std::string_view number() { return below(3) == 0 ? one_of(kEdgeNumbers) : one_of(kSmallNumbers); }

  /// Just after one of the places that have the text; npos if none has.
  size_t place_after(std::string_view sought) {
    std::vector<size_t> places;
    for (size_t at = 0; (at = text_.find(sought, at)) != std::string::npos; ++at)
      places.push_back(at + sought.size());
    return places.empty() ? std::string::npos : one_of(places);
  }

  void replace_until(size_t begin, std::string_view stops, std::string_view with) {
    if (begin != std::string::npos)
      text_.replace(begin, text_.find_first_of(stops, begin) - begin, with);
  }

  void change_number(char sign) {
    size_t begin = sign == '\0' ? below(text_.size() + 1) : place_after({&sign, 1});
    // Labels and dtypes have digits too.
    for (; begin < text_.size(); ++begin) {
      if (begin > 0 && std::isdigit(static_cast<uint8_t>(text_[begin])) != 0 &&
          std::string_view(" :x@,[=").find(text_[begin - 1]) != std::string_view::npos) {
        return replace_until(begin, " x@,])\n", number());
      }
    }
  }

  void change_dtype() {
    const std::string_view from = below(2) == 0 ? "f32" : one_of(detail::kDTypes).name;
    const std::string_view to = one_of(detail::kDTypes).name;
    for (size_t at = 0; (at = text_.find(from, at)) != std::string::npos; at += to.size())
      text_.replace(at, from.size(), to);
  }

  void change_shape() {
    std::string shape;
    std::string strides;
    for (size_t axes = below(8) == 0 ? 16 : below(5); axes > 0; --axes) {
      shape += fmt::format("{}{}", axes > 4 ? "1" : number(), axes > 1 ? "x" : "");
      strides += fmt::format("{}{}", number(), axes > 1 ? "," : "");
    }
    const size_t in_graph = place_after("#: ");
    replace_until(in_graph != std::string::npos ? in_graph : place_after(":"), "\n",
                  below(2) == 0 ? shape : shape + "@" + strides);
  }

  /// A label that is defined before `end`.
  std::string label_before(size_t end) {
    std::vector<std::string> labels;
    for (size_t at = 0; (at = text_.find("\n  %", at)) < end; ++at)
      labels.push_back(text_.substr(at + 3, text_.find(':', at) - at - 3));
    return labels.empty() ? "%0" : one_of(labels);
  }

  void change_operand() {
    const size_t place = place_after(" %");
    if (place == std::string::npos || place < 3 || text_[place - 3] == ' ') return;
    replace_until(place - 1, " ,\n", label_before(text_.rfind('\n', place)));
  }

  /// The new node takes an old one's label, and the old one as its first operand.
  void insert_node() {
    const size_t begin = place_after("\n  %");
    const size_t colon = text_.find(": ", begin);
    const size_t equals = text_.find(" = ", colon);
    const size_t end = text_.find('\n', equals);
    if (end == std::string::npos) return;
    const detail::Primitive* row = &one_of(detail::primitives());
    // Most primitives are elementwise, and most faults are in the others.
    for (int i = 0; i < 3 && row->shape_rule == detail::ShapeRule::elementwise; ++i)
      row = &one_of(detail::primitives());

    const std::string renamed = fmt::format("n{}", below(1000));
    std::string line = fmt::format("\n  %{} = {}", text_.substr(begin, equals - begin), row->name);
    if (const auto modes = mode_names(row->mode_kind); !modes.empty())
      line += fmt::format(".{}", one_of(modes));
    for (int i = 0; i < row->arity; ++i)
      line += i == 0 || below(3) == 0 ? " %" + renamed : " " + label_before(begin - 4);
    if (takes_axes(row->shape_rule) && below(2) == 0)
      line += fmt::format(" [{}]", static_cast<int>(below(5)) - 2);
    if (row->op == detail::Op::attribute) line += " \"a\"";
    if (row->type_rule == detail::TypeRule::leaf) line += fmt::format(" {}", number());
    text_.insert(end, line);
    text_.replace(begin, colon - begin, renamed);
  }

  std::string text_;
  std::minstd_rand random_;
};

}  // namespace

std::string mutated(std::string text, unsigned seed) {
  return Mutator(std::move(text), seed).run();
}

}  // namespace tiledag::fuzz
