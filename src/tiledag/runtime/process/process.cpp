#include <tiledag/runtime/process/process.h>

#include <link.h>
#include <sys/stat.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

#include <fmt/core.h>

#include <tiledag/dag/shapes/layout.h>

namespace tiledag::detail {
namespace {

const char kInThisLibrary = 0;

std::string_view build_id_among(std::string_view notes, int64_t alignment) {
  constexpr std::string_view kOwner("GNU", sizeof "GNU");
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t contents = round_up(sizeof note + note.n_namesz, alignment);
    const size_t next = round_up(contents + note.n_descsz, alignment);
    if (next > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note, note.n_namesz) == kOwner) {
      return notes.substr(contents, note.n_descsz);
    }
    notes.remove_prefix(next);
  }
  return {};
}

int find_own_build_id(dl_phdr_info* library, size_t, void* result) {
  const auto address = reinterpret_cast<uintptr_t>(&kInThisLibrary);
  bool is_this_library = false;
  std::string_view id;
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    const uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && address - begin < segment.p_memsz) is_this_library = true;
    if (segment.p_type == PT_NOTE && id.empty()) {
      id = build_id_among({reinterpret_cast<const char*>(begin), segment.p_memsz},
                          segment.p_align == 8 ? 8 : 4);
    }
  }
  if (is_this_library) *static_cast<std::string_view*>(result) = id;
  return is_this_library;
}

std::string identify_build() {
  std::string_view id;
  dl_iterate_phdr(find_own_build_id, &id);
  if (!id.empty()) return std::string(id);

  const std::string path = library_path_of(&kInThisLibrary);
  struct stat file;
  if (stat(path.c_str(), &file) != 0) return {};
  return fmt::format("{} {} {}.{}", path, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

}  // namespace

std::string environment_value(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

std::string library_path_of(const void* address) {
  Dl_info library;
  char path[PATH_MAX];
  if (dladdr(address, &library) == 0 || realpath(library.dli_fname, path) == nullptr) return {};
  return path;
}

const std::string& build_identity() {
  static const auto* const identity = new std::string(identify_build());
  return *identity;
}

}  // namespace tiledag::detail
