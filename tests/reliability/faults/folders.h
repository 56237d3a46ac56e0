#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <tiledag/base/file_io.h>

#include "support/scratch_folder.h"

namespace tiledag::test {

using FolderContents = std::map<std::string, std::string>;

/// The bytes of each file below a folder, by its path from there. A folder has none.
inline FolderContents contents_of(const std::string& folder) {
  FolderContents contents;
  for (const auto& item : std::filesystem::recursive_directory_iterator(folder)) {
    contents[item.path().lexically_relative(folder)] =
        item.is_regular_file() ? detail::read_file(item.path(), 1 << 24) : "";
  }
  return contents;
}

}  // namespace tiledag::test
