#include <tiledag/codegen/cpu/random.h>

#include <algorithm>
#include <vector>

#include <tiledag/codegen/cpu/scope.h>
#include <tiledag/dag/math/functions.h>

namespace tiledag::detail {
namespace {

constexpr int kBlockWords = 4;

std::vector<IrValue> block_words(const Ir& ir, IrValue seed, IrValue index) {
  static const FlatGraph* const graph = new FlatGraph(numerics::random_block_formula());
  return emit_formula(ir, *graph, {seed, index});
}

/// `blocks` whole blocks in the stream's order, from the one that holds number `first`.
IrValue whole_blocks(const Ir& ir, IrValue seed, IrValue first, int blocks) {
  // The counters are dealt to the lanes so that no shuffle need cross a 16-byte square.
  const int width = std::min(blocks, ir.target().vector_bytes() / 4);
  const auto start_of_block = [&](int lane) {
    return kBlockWords * (lane - lane % width + lane % 4 * (width / 4) + lane % width / 4);
  };
  IrValue starts =
      ir.shuffle(ir.lane_numbers(64, kBlockWords * blocks), nullptr, blocks, start_of_block);
  const std::vector<IrValue> words = block_words(ir, seed, ir.add(ir.splat(first, blocks), starts));

  std::vector<IrValue> parts;
  for (int lane = 0; lane < blocks; lane += width) {
    std::vector<IrValue> registers;
    registers.reserve(words.size());
    for (IrValue word : words) registers.push_back(ir.subvector(word, lane, width));
    for (IrValue transposed : transpose_in_squares(ir, registers)) parts.push_back(transposed);
  }
  return ir.concatenate(parts);
}

}  // namespace

IrValue random_run(const Ir& ir, IrValue seed, IrValue first, int lanes) {
  // A square holds four blocks. Fewer numbers than those leave room to start anywhere.
  constexpr int kFewestNumbers = 4 * kBlockWords;
  const int made = std::max(lanes, kFewestNumbers);
  IrValue aligned = whole_blocks(ir, seed, first, made / kBlockWords);
  const auto has_bit = [&](int64_t bits) {
    return ir.compare(LLVMIntNE, ir.binary(LLVMAnd, first, ir.i64(bits)), ir.i64(0));
  };

  const Ir::Variable run = ir.variable(ir.subvector(aligned, 0, lanes), "random");
  ir.when(has_bit(kBlockWords - 1), [&] {
    IrValue after = aligned;
    if (lanes == made) {
      IrValue block = ir.concatenate(block_words(ir, seed, ir.add(first, ir.i64(made))));
      after = ir.shuffle(block, nullptr, made, [](int lane) { return lane % kBlockWords; });
    }
    const auto take_from = [&](int skipped) -> Ir::Body {
      return [&, skipped] {
        ir.set(run, ir.shuffle(aligned, after, lanes, [&](int lane) { return lane + skipped; }));
      };
    };
    ir.when(has_bit(2), [&] { ir.when(has_bit(1), take_from(3), take_from(2)); }, take_from(1));
  });
  return ir.get(run);
}

IrValue random_lanes(const Ir& ir, IrValue seed, IrValue index) {
  static const FlatGraph* const graph = new FlatGraph(numerics::random_number_formula());
  return emit_formula(ir, *graph, {seed, index})[0];
}

}  // namespace tiledag::detail
