#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <tiledag/tiledag.h>

namespace tiledag::bench {

/// One workload's mathematics, as a user would call it.
struct Formula {
  std::function<Tensor(const std::vector<Tensor>& inputs)> call;
  std::function<void(const Tensor& output, const std::vector<Tensor>& inputs)> into;
};

/// By its name in workloads.py. Throws Error if there is none.
Formula find_formula(std::string_view name);

}  // namespace tiledag::bench
