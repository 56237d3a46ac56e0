#pragma once

#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tiledag::detail {

/// The host's C++ compiler, and a private folder for its files. While this lives, a signal that
/// would end the program waits until the folder has been removed.
class HostCompiler {
 public:
  HostCompiler();
  HostCompiler(const HostCompiler&) = delete;
  HostCompiler& operator=(const HostCompiler&) = delete;
  ~HostCompiler();

  const std::filesystem::path& folder() const { return folder_; }

  /// Runs it, through no shell. Gives what it printed if it failed.
  std::optional<std::string> run(const std::vector<std::string>& arguments) const;

 private:
  std::filesystem::path folder_;
  sigset_t earlier_mask_ = {};
};

// Where the running program's library and headers are, in a build folder or after installation.

/// The path of the libtiledag.so that is loaded.
std::string library_file();

/// The include path of a user's file: tiledag's headers and Ascend's.
std::vector<std::string> include_folders();

}  // namespace tiledag::detail
