#include <tiledag/export/c_variants.h>

#include <algorithm>
#include <set>

#include <tiledag/dag/shapes/layout.h>
#include <tiledag/export/c_runtime.h>

namespace tiledag::detail::exporting {
namespace {

template <class Range, class Convert>
std::string braced(const Range& values, Convert convert) {
  std::vector<std::string> texts;
  texts.reserve(std::size(values));
  for (const auto value : values) texts.push_back(std::to_string(convert(value)));
  return "{" + (texts.empty() ? "0" : joined(texts)) + "}";
}

void write_forms(const CallForm& form, CodeWriter& code) {
  const auto as_int = [](auto value) { return static_cast<int>(value); };
  code.blank();
  code.open("static const $_form $_forms[] =");
  for (const TensorForm& tensor : form.tensors) {
    code.line("{{{}, {:d}, {}, {}, {}, {}, {:#x}u}},", tensor.is_read ? size_of(tensor.dtype) : 0,
              tensor.packed, tensor.shape.size(), braced(tensor.shape, size_number),
              braced(tensor.order, as_int), braced(tensor.spacing, as_int), tensor.may_be);
  }
  code.close(";");
}

/// Where a value uses `n`, but `call` is at hand.
void declare_sizes(std::string_view text, CodeWriter& code) {
  if (text.find("n[") != std::string_view::npos) code.line("const int64_t* const n = call->n;");
}

void write_size_check(const CallForm& form, const Variants& variants, CodeWriter& code) {
  code.blank();
  code.open("static inline int $_check_sizes($_call* call)");
  code.line("{}", form.least.empty() ? "(void)call;" : "const int64_t* const n = call->n;");
  for (size_t size = 0; size < form.least.size(); ++size)
    code.line("if (n[{}] < {}) return TILEDAG_BAD_SIZE;", size, form.least[size]);

  // No product of an intermediate's extents may overflow, even where one of them is 0.
  std::set<int64_t> counts;
  for (const Dims& shape : form.shaped.shapes) counts.insert(element_count(shape));
  for (const TensorForm& tensor : form.tensors) counts.insert(element_count(tensor.shape));
  for (const int64_t count : counts) {
    const auto is_multiple = [&](int64_t other) { return other > count && other % count == 0; };
    if (count == 1 || std::ranges::any_of(counts, is_multiple)) continue;
    code.line("if ({} > $_largest) return TILEDAG_BAD_SIZE;",
              replace_all(replace_all(product_text(count), "n[", "$_positive(n["), "]", "])"));
  }
  for (size_t i = 0; i < variants.group_sizes.size(); ++i) {
    code.line("if ({} == 0) call->empty_groups |= (uint64_t)1 << {};",
              product_text(variants.group_sizes[i]), i);
  }
  code.line("return TILEDAG_OK;");
  code.close();
}

std::string indented(std::string_view lines) {
  lines.remove_suffix(1);
  return "  " + replace_all(lines, "\n", "\n  ") + "\n";
}

std::string variant_text(const Variant& variant, size_t number, bool has_groups) {
  std::string text = fmt::format("\n/* Variant {}: {}. */\n", number, variant.purpose);
  std::vector<std::string> calls;
  for (size_t step = 0; step < variant.steps.size(); ++step) {
    CodeWriter head;
    head.open("static inline int $_step{}_{}($_call* call)", number, step);
    declare_sizes(variant.steps[step], head);
    text += "\n" + head.text() + indented(variant.steps[step]) + "}\n";
    calls.push_back(fmt::format("$_step{}_{}(call)", number, step));
  }
  CodeWriter code;
  code.blank();
  code.open("static inline int $_variant{}($_call* call)", number);
  declare_sizes(joined(variant.temporary_bytes), code);
  if (has_groups) code.line("if (call->empty_groups != {:#x}u) return 0;", variant.empty_groups);
  if (variant.needs_spacing) code.line("if (!call->has_spacing) return 0;");
  if (!variant.runs_in_place) code.line("if (call->is_in_place) return 0;");
  for (size_t i = 0; i < variant.temporary_bytes.size(); ++i)
    code.line("call->temporaries[{}] = $_reserve(call, {});", i, variant.temporary_bytes[i]);
  code.line("return {};", joined(calls, " && "));
  code.close();
  return text + code.text();
}

}  // namespace

std::string types_text(const CallForm& form, const Variants& variants) {
  size_t rank = 1;
  size_t temporaries = 0;
  for (const TensorForm& tensor : form.tensors) rank = std::max(rank, tensor.shape.size());
  for (const Variant& variant : variants.in_order)
    temporaries = std::max(temporaries, variant.temporary_bytes.size());
  return fmt::format(
      "\n#include <stdlib.h>\n#include <string.h>\n\n"
      "enum {{\n  $_sizes = {},\n  $_inputs = {},\n  $_tensors = {},\n  $_rank = {},\n"
      "  $_vars = {},\n  $_temporaries = {}\n}};\n{}",
      form.example.size(), form.input_count(), form.tensors.size(), rank, form.graph().vars.size(),
      temporaries, kCallTypes);
}

std::string variants_text(const CallForm& form, const Variants& variants) {
  CodeWriter head;
  write_forms(form, head);
  write_size_check(form, variants, head);
  std::string text = head.text();
  CodeWriter table;
  table.blank();
  table.open("static const $_variant $_variants[] =");
  for (size_t i = 0; i < variants.in_order.size(); ++i) {
    text += variant_text(variants.in_order[i], i, !variants.group_sizes.empty());
    table.line("{{\"{}\", $_variant{}}},", variants.in_order[i].schedule, i);
  }
  table.line("{{NULL, NULL}},");
  table.close(";");
  return text.append(table.text()).append(kDriver);
}

}  // namespace tiledag::detail::exporting
