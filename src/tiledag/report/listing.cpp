#include <tiledag/report/listing.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <span>

#include <tiledag/base/error.h>
#include <tiledag/dag/ir/origins.h>

namespace tiledag::detail::report {
namespace {

using Lines = std::vector<Listing::Line>;
using Part = std::span<Listing::Line>;
using Source = std::span<const Listing::Line>;
constexpr size_t kAbsent = std::string_view::npos;

Lines lines_of(std::string_view text) {
  Lines lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    lines.push_back({std::string(text.substr(0, end))});
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// Takes an integer off the front, after any blanks; -1 if there is none.
int take_number(std::string_view& text) {
  text = trimmed(text);
  int number = -1;
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), number).ptr -
                     text.data());
  return number;
}

int number_after(std::string_view text, std::string_view mark) {
  const size_t at = text.rfind(mark);
  if (at == kAbsent) return -1;
  text.remove_prefix(at + mark.size());
  return take_number(text);
}

/// A hand-written node may have several kernels. Each one's listing begins with the same two lines,
/// but for what follows a colon.
template <class Span>
std::vector<Span> kernels_in(Span lines) {
  const auto stem = [&](size_t i) {
    return std::string_view(lines[i].text).substr(0, lines[i].text.find(':'));
  };
  std::vector<Span> kernels;
  size_t begin = 0;
  for (size_t i = 2; i + 1 < lines.size(); ++i) {
    if (stem(i) != stem(0) || stem(i + 1) != stem(1)) continue;
    kernels.push_back(lines.subspan(begin, i - begin));
    begin = i;
  }
  kernels.push_back(lines.subspan(begin));
  return kernels;
}

NodeId origin_of_source_line(Source cuda, int line) {
  return line >= 1 && line <= std::ssize(cuda) ? cuda[line - 1].origin : -1;
}

void read_cuda_marks(Part lines) {
  for (Listing::Line& line : lines) {
    const size_t mark = line.text.rfind(kOriginComment);
    if (mark == kAbsent) continue;
    line.origin = number_after(line.text, kOriginComment);
    line.text.resize(mark);
  }
}

void read_llvm_locations(Part lines) {
  std::map<int, NodeId> origins;
  for (const Listing::Line& line : lines) {
    if (!line.text.starts_with('!')) continue;
    std::string_view name = std::string_view(line.text).substr(1);
    origins[take_number(name)] = number_after(line.text, "!DILocation(line:") - kFirstOriginLine;
  }
  for (Listing::Line& line : lines) {
    if (const auto found = origins.find(number_after(line.text, ", !dbg !"));
        found != origins.end())
      line.origin = std::max(found->second, -1);
  }
}

/// ".loc FILE LINE COLUMN" holds until the next. In PTX, that of an inlined function ends with
/// "inlined_at FILE LINE COLUMN", and follows the .loc of that place.
void read_loc_directives(Part lines, Source cuda) {
  using Place = std::array<int, 3>;
  const auto take_place = [](std::string_view text) {
    return Place{take_number(text), take_number(text), take_number(text)};
  };
  constexpr std::string_view kInlined = "inlined_at";
  std::map<Place, NodeId> origins;
  NodeId origin = -1;
  for (Listing::Line& line : lines) {
    const std::string_view text = trimmed(line.text);
    if (!text.starts_with(".loc\t") && !text.starts_with(".loc ")) {
      line.origin = origin;
      continue;
    }
    const Place place = take_place(text.substr(4));
    origin = cuda.empty()    ? std::max(place[1] - kFirstOriginLine, -1)
             : place[0] == 1 ? origin_of_source_line(cuda, place[1])
                             : -1;
    if (const size_t at = text.find(kInlined); origin < 0 && at != kAbsent) {
      const auto caller = origins.find(take_place(text.substr(at + kInlined.size())));
      if (caller != origins.end()) origin = caller->second;
    }
    origins[place] = origin;
  }
}

/// A run of comments gives the place of what follows, from the innermost inlined function outward.
void read_sass_comments(Part lines, Source cuda) {
  NodeId origin = -1;
  bool follows_comment = false;
  for (Listing::Line& line : lines) {
    const std::string_view text = trimmed(line.text);
    const bool is_comment = text.starts_with("//## File");
    if (is_comment && (!follows_comment || origin < 0)) {
      origin = origin_of_source_line(
          cuda, number_after(text.substr(0, text.find(" inlined at")), "kernel.cu\", line"));
    }
    if (text.starts_with(".type")) origin = -1;  // a subroutine, which has no lines
    follows_comment = is_comment;
    line.origin = origin;
  }
}

/// What line information does not change of an instruction. Any other line gives nothing.
std::string_view instruction_of(std::string_view line, Stage stage) {
  if (stage == Stage::llvm) return line.starts_with("  ") ? line.substr(0, line.find(", !")) : "";
  line = trimmed(line);
  const bool is_instruction = stage == Stage::sass
                                  ? line.starts_with("/*") && line.ends_with(';')
                                  : !line.empty() &&
                                        std::string_view("./#${}()").find(line[0]) == kAbsent &&
                                        !line.ends_with(':');
  return is_instruction ? line : "";
}

/// The instruction without its operands, whose names and order line information can change.
std::string_view mnemonic_of(std::string_view instruction, Stage stage) {
  if (stage == Stage::llvm || stage == Stage::cuda) return instruction;
  if (stage == Stage::sass) instruction = trimmed(instruction.substr(instruction.find("*/") + 2));
  if (instruction.starts_with('@'))
    instruction =
        trimmed(instruction.substr(std::min(instruction.find_first_of(" \t"), instruction.size())));
  return instruction.substr(0, instruction.find_first_of(" \t"));
}

/// The two compiles nearly always give the same instructions in the same order. Where they do not,
/// a line takes the origin of the next one like it, if that is near.
void copy_origins(const Lines& marked, Lines& plain, Stage stage) {
  constexpr size_t kReach = 8;
  const auto key = [&](const Listing::Line& line) {
    const std::string_view instruction =
        stage == Stage::cuda ? std::string_view(line.text) : instruction_of(line.text, stage);
    return instruction.empty() ? instruction : mnemonic_of(instruction, stage);
  };
  std::vector<std::pair<std::string_view, NodeId>> waiting;
  for (const Listing::Line& line : marked) {
    if (!key(line).empty()) waiting.emplace_back(key(line), line.origin);
  }
  size_t first = 0;
  size_t place = 0;
  for (Listing::Line& line : plain) {
    const std::string_view wanted = key(line);
    if (wanted.empty()) continue;
    for (size_t i = first; i < std::min(place + kReach, waiting.size()); ++i) {
      if (waiting[i].first != wanted) continue;
      line.origin = waiting[i].second;
      waiting[i].first = {};
      place = std::max(place, i + 1);
      break;
    }
    while (first < place && (waiting[first].first.empty() || first + kReach < place)) ++first;
  }
}

}  // namespace

Listing listing_of(const PlannedStep& step, Stage stage, NodeId host, const Listing* cuda) {
  Listing listing;
  Lines marked;
  try {
    listing.lines = lines_of(step.inspect(stage));
    OriginRecorder recorder;
    recorder.origin = host;
    marked = lines_of(step.inspect(stage));
    listing.lowered = std::move(recorder.lowered);
  } catch (const Error& error) {
    listing.note = error.what();
    return listing;
  }
  const std::vector<Source> sources =
      cuda != nullptr ? kernels_in(Source(cuda->lines)) : std::vector<Source>();
  const std::vector<Part> parts = kernels_in(Part(marked));
  for (size_t i = 0; i < parts.size(); ++i) {
    if (cuda != nullptr && sources.size() != parts.size()) break;
    switch (stage) {
      case Stage::cuda: read_cuda_marks(parts[i]); break;
      case Stage::ptx: read_loc_directives(parts[i], sources[i]); break;
      case Stage::sass: read_sass_comments(parts[i], sources[i]); break;
      case Stage::llvm: read_llvm_locations(parts[i]); break;
      default: read_loc_directives(parts[i], {});
    }
  }
  copy_origins(marked, listing.lines, stage);
  return listing;
}

}  // namespace tiledag::detail::report
