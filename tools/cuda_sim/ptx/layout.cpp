#include "ptx/layout.h"

#include <algorithm>
#include <numeric>

namespace cuda_sim {
namespace {

struct BasicBlock {
  uint32_t begin = 0, end = 0;
  std::vector<int> successors;
};

std::vector<BasicBlock> find_blocks(const std::vector<Instruction>& code) {
  std::vector<bool> starts(code.size() + 1);
  starts[0] = true;
  for (size_t pc = 0; pc < code.size(); ++pc) {
    if (code[pc].flow == Flow::kBranch) starts[code[pc].target] = true;
    if (code[pc].flow == Flow::kBranch || code[pc].flow == Flow::kExit) starts[pc + 1] = true;
  }
  std::vector<BasicBlock> blocks;
  std::vector<int> block_at(code.size());
  for (uint32_t pc = 0; pc < code.size(); ++pc) {
    if (starts[pc]) blocks.emplace_back().begin = pc;
    blocks.back().end = pc + 1;
    block_at[pc] = static_cast<int>(blocks.size()) - 1;
  }
  for (BasicBlock& block : blocks) {
    const Instruction& last = code[block.end - 1];
    if (last.flow == Flow::kBranch) block.successors.push_back(block_at[last.target]);
    const bool leaves = last.flow == Flow::kBranch || last.flow == Flow::kExit;
    if (!leaves || last.guard != kNoSlot) block.successors.push_back(block_at[block.end]);
  }
  return blocks;
}

// A weak topological order: a block comes after all that lead to it, loops aside, and a loop's
// exits come after its whole body. The compiler's own order does not promise either.
class BlockOrder {
 public:
  explicit BlockOrder(const std::vector<BasicBlock>& blocks)
      : blocks_(blocks), number_(blocks.size(), kClosed) {
    std::vector<int> all(blocks.size());
    std::iota(all.begin(), all.end(), 0);
    arrange(all);
  }

  std::vector<int> order;

 private:
  static constexpr int kUnseen = -1, kClosed = 1 << 30;
  using Components = std::vector<std::vector<int>>;

  void arrange(const std::vector<int>& members) {
    for (const int block : members) number_[block] = kUnseen;
    Components components;
    for (const int block : members) {
      if (number_[block] == kUnseen) visit(block, components);
    }
    for (auto component = components.rbegin(); component != components.rend(); ++component) {
      order.push_back(component->front());
      arrange({component->begin() + 1, component->end()});
    }
  }

  // Tarjan's strongly connected components; each lists its entry first.
  int visit(int block, Components& components) {
    const auto depth = static_cast<int>(stack_.size());
    int lowest = number_[block] = depth;
    stack_.push_back(block);
    for (const int next : blocks_[block].successors) {
      lowest = std::min(lowest, number_[next] == kUnseen ? visit(next, components) : number_[next]);
    }
    if (lowest == depth) {
      components.emplace_back(stack_.begin() + depth, stack_.end());
      stack_.resize(depth);
      for (const int member : components.back()) number_[member] = kClosed;
    }
    return lowest;
  }

  const std::vector<BasicBlock>& blocks_;
  std::vector<int> number_, stack_;
};

template <class F>
void for_each_slot(Instruction& instruction, F visit) {
  if (instruction.guard != kNoSlot) visit(instruction.guard, false);
  for (int i = instruction.operands - 1; i >= 0; --i) {
    visit(instruction.slots[i], i < instruction.outputs);
  }
}

// A value that is born and dies in one block borrows a slot. Any other has one to itself.
void pack_slots(Kernel& kernel, const std::vector<BasicBlock>& blocks) {
  struct Life {
    const BasicBlock* block = nullptr;
    bool brief = false;
    uint32_t last_use = 0;
    Slot packed = kNoSlot;
  };
  std::vector<Life> lives(kernel.slot_count);
  for (const BasicBlock& block : blocks) {
    for (uint32_t pc = block.begin; pc < block.end; ++pc) {
      for_each_slot(kernel.code[pc], [&](Slot slot, bool written) {
        Life& life = lives[slot];
        if (life.block == nullptr) {
          life.block = &block;
          life.brief = written && kernel.code[pc].guard == kNoSlot;
        }
        life.brief = life.brief && life.block == &block;
        life.last_use = pc;
      });
    }
  }
  kernel.slot_count = 1;  // unused operands name slot 0
  std::vector<Slot> spare, dying;
  const auto pack = [&](Slot& slot) {
    Life& life = lives[slot];
    if (life.packed == kNoSlot && life.brief && !spare.empty()) {
      life.packed = spare.back();
      spare.pop_back();
    }
    if (life.packed == kNoSlot) life.packed = kernel.slot_count++;
    slot = life.packed;
  };
  for (uint32_t pc = 0; pc < kernel.code.size(); ++pc) {
    for_each_slot(kernel.code[pc], [&](Slot& slot, bool) {
      Life& life = lives[slot];
      pack(slot);
      if (life.brief && life.last_use == pc) {
        dying.push_back(slot);
        life.brief = false;
      }
    });
    spare.insert(spare.end(), dying.begin(), dying.end());
    dying.clear();
  }
  for (Kernel::Constant& constant : kernel.constants) pack(constant.slot);
  for (Kernel::Special& special : kernel.specials) pack(special.slot);
}

}  // namespace

void lay_out(Kernel& kernel) {
  const std::vector<BasicBlock> blocks = find_blocks(kernel.code);
  const BlockOrder arranged(blocks);
  uint32_t rank = 0;
  for (const int block : arranged.order) {
    for (uint32_t pc = blocks[block].begin; pc < blocks[block].end; ++pc) {
      kernel.code[pc].rank = rank++;
    }
  }
  pack_slots(kernel, blocks);
}

}  // namespace cuda_sim
