#include <tiledag/runtime/cpu/jit/code_names.h>

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include <fmt/core.h>

#include <tiledag/base/file_io.h>
#include <tiledag/runtime/process/fork.h>
#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {

// gdb's JIT interface. LLVM defines its two symbols, and gdb finds them although they are hidden.
struct GdbEntry {
  GdbEntry* next = nullptr;
  GdbEntry* previous = nullptr;
  const char* object = nullptr;
  uint64_t size = 0;
};
struct GdbList {
  uint32_t version;
  enum Action : uint32_t { none, add, remove } action;
  GdbEntry* changed;
  GdbEntry* first;
};
extern GdbList gdb_list asm("__jit_debug_descriptor");
void wake_gdb() asm("__jit_debug_register_code");

namespace {

ForkSafeMutex gdb_mutex;

void tell_gdb(GdbList::Action action, GdbEntry* entry) {
  gdb_list.action = action;
  gdb_list.changed = entry;
  wake_gdb();
}

/// Gives the section of the object's function the address that it was linked at, which is all that
/// gdb needs. Returns the function's size. The linker has already found the object sound.
uint64_t place_function(std::string& object, uint64_t address) {
  const auto read = [&]<class T>(T value, size_t offset) {
    std::memcpy(&value, object.data() + offset, sizeof value);
    return value;
  };
  const Elf64_Ehdr file = read(Elf64_Ehdr(), 0);
  const auto section_offset = [&](size_t number) {
    return file.e_shoff + number * file.e_shentsize;
  };
  for (size_t number = 0; number < file.e_shnum; ++number) {
    const Elf64_Shdr table = read(Elf64_Shdr(), section_offset(number));
    for (size_t at = 0; table.sh_type == SHT_SYMTAB && at < table.sh_size;
         at += sizeof(Elf64_Sym)) {
      const Elf64_Sym symbol = read(Elf64_Sym(), table.sh_offset + at);
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      const uint64_t start = address - symbol.st_value;
      std::memcpy(object.data() + section_offset(symbol.st_shndx) + offsetof(Elf64_Shdr, sh_addr),
                  &start, sizeof start);
      return symbol.st_size;
    }
  }
  return 0;
}

/// perf looks only in /tmp, where another user may have laid a link or a file of that name.
void add_to_perf_map(const std::string& line) {
  const FileDescriptor map(open(fmt::format("/tmp/perf-{}.map", getpid()).c_str(),
                                O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                                0600));
  struct stat status = {};
  if (!map || fstat(map.get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid())
    return;
  write_bytes(map, line);
}

}  // namespace

bool writes_perf_map() {
  static const bool writes = is_switched_on("TILEDAG_PERF_MAP");
  return writes;
}

struct NamedCode::Entry : GdbEntry {};

NamedCode::NamedCode(std::string object, const std::string& entry, const void* address)
    : object_(std::move(object)), entry_(std::make_unique<Entry>()) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const uint64_t size = place_function(object_, start);
  if (writes_perf_map()) add_to_perf_map(fmt::format("{:x} {:x} {}\n", start, size, entry));

  entry_->object = object_.data();
  entry_->size = object_.size();
  const std::lock_guard lock(gdb_mutex);
  entry_->next = gdb_list.first;
  if (entry_->next != nullptr) entry_->next->previous = entry_.get();
  gdb_list.first = entry_.get();
  tell_gdb(GdbList::add, entry_.get());
}

NamedCode::~NamedCode() {
  const std::lock_guard lock(gdb_mutex);
  (entry_->previous != nullptr ? entry_->previous->next : gdb_list.first) = entry_->next;
  if (entry_->next != nullptr) entry_->next->previous = entry_->previous;
  tell_gdb(GdbList::remove, entry_.get());
}

}  // namespace tiledag::detail
