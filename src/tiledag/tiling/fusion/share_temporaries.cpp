#include <tiledag/tiling/fusion/share_temporaries.h>

#include <map>

#include <tiledag/tiling/fusion/region_builder.h>
#include <tiledag/tiling/node_step.h>

namespace tiledag::detail {

void share_temporaries(Partition& partition) {
  const std::vector<int64_t>& bytes = partition.temporary_bytes;
  std::vector<size_t> last_use(bytes.size());
  for (size_t step = 0; step < partition.steps.size(); ++step) {
    for_each_operand(partition.steps[step], [&](const Operand& operand, const std::string&) {
      if (operand.storage == Storage::temporary) last_use[operand.number] = step;
    });
  }

  std::vector<int64_t> shared_bytes;
  std::vector<int> numbers(bytes.size(), -1);
  std::multimap<size_t, int> taken;          // by the last step that uses each
  std::map<int64_t, std::vector<int>> idle;  // by size
  const auto take = [&](int64_t size) {
    std::vector<int>& fitting = idle[size];
    if (fitting.empty()) {
      shared_bytes.push_back(size);
      return static_cast<int>(shared_bytes.size()) - 1;
    }
    const int latest = fitting.back();  // the likeliest to be in a cache
    fitting.pop_back();
    return latest;
  };
  for (size_t step = 0; step < partition.steps.size(); ++step) {
    for_each_operand(partition.steps[step], [&](Operand& operand, std::string& name) {
      if (operand.storage != Storage::temporary) return;
      int& number = numbers[operand.number];
      if (number < 0) {
        number = take(bytes[operand.number]);
        taken.emplace(last_use[operand.number], number);
      }
      operand.number = number;
      name = temporary_name(operand);
    });
    for (; !taken.empty() && taken.begin()->first == step; taken.erase(taken.begin()))
      idle[shared_bytes[taken.begin()->second]].push_back(taken.begin()->second);
  }
  partition.temporary_bytes = std::move(shared_bytes);
}

}  // namespace tiledag::detail
