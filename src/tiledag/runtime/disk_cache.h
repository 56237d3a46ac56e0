#pragma once

#include <functional>
#include <string>

namespace tiledag::detail {

/// The bytes stored on disk under `key`, else those of `compile`, which are then stored. The key
/// names the graph, schedule, target, options and compiler; the build of tiledag is added here.
/// No trouble with the disk is ever an error.
std::string cached_bytes(const std::string& key, const std::function<std::string()>& compile);

}  // namespace tiledag::detail
