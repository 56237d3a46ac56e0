#include <tiledag/cli/installation.h>

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include <tiledag/base/fail.h>

namespace tiledag::detail {

std::string library_file() {
  void* library = dlopen(TILEDAG_SONAME, RTLD_LAZY | RTLD_NOLOAD);
  link_map* entry = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) != 0) {
    internal_error(TILEDAG_SONAME " is not loaded");
  }
  dlclose(library);
  return std::filesystem::canonical(entry->l_name);
}

std::vector<std::string> include_folders() {
  const std::filesystem::path folder = std::filesystem::path(library_file()).parent_path();
  if (exists(folder / "generated/tiledag/build_config.h")) {
    const std::filesystem::path sources = TILEDAG_SOURCE_DIR;
    return {sources / "src", folder / "generated", sources / "src/ascend"};
  }
  const std::filesystem::path include = (folder / TILEDAG_LIB_TO_INCLUDE).lexically_normal();
  return {include, include / "tiledag-ascend"};
}

}  // namespace tiledag::detail
