// Philox 4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw.

#include <array>

#include <tiledag/dag/math/functions.h>

namespace tiledag::detail::numerics {
namespace {

Expr low_word(Expr x) { return wrap_cast(x, DType::u32); }
Expr high_word(Expr x) { return low_word(x >> 32); }
Expr high_product(Expr word, uint32_t factor) {
  return high_word(wrap_cast(word, DType::u64) * factor);
}

std::array<Expr, 4> random_block(Expr seed, Expr index) {
  constexpr int kRounds = 10;
  constexpr uint32_t kMultipliers[] = {0xD251'1F53, 0xCD9E'8D57};
  constexpr uint32_t kKeySteps[] = {0x9E37'79B9, 0xBB67'AE85};

  const Expr counter = index >> 2;
  const Expr zero = index.constant(DType::u32, 0);
  std::array<Expr, 4> words = {low_word(counter), high_word(counter), zero, zero};
  std::array<Expr, 2> key = {low_word(seed), high_word(seed)};
  for (int round = 0; round < kRounds; ++round) {
    words = {
        high_product(words[2], kMultipliers[1]) ^ (words[1] ^ key[0]), words[2] * kMultipliers[1],
        high_product(words[0], kMultipliers[0]) ^ (words[3] ^ key[1]), words[0] * kMultipliers[0]};
    key = {key[0] + kKeySteps[0], key[1] + kKeySteps[1]};
  }
  return words;
}

}  // namespace

Expr random_bits(Expr seed, Expr index) {
  const std::array<Expr, 4> words = random_block(seed, index);
  const Expr is_odd = (low_word(index) & 1) != 0;
  return select((low_word(index) & 2) != 0, select(is_odd, words[3], words[2]),
                select(is_odd, words[1], words[0]));
}

FlatGraph random_number_formula() {
  Builder builder("random_number");
  builder.fold_constants();
  const Expr seed(builder, builder.input(DType::u64, "seed"));
  builder.output(random_bits(seed, {builder, builder.input(DType::u64, "index")}).id(), "bits");
  return std::move(builder).finish();
}

FlatGraph random_block_formula() {
  Builder builder("random_block");
  builder.fold_constants();
  const Expr seed(builder, builder.input(DType::u64, "seed"));
  for (const Expr& word : random_block(seed, {builder, builder.input(DType::u64, "index")}))
    builder.output(word.id());
  return std::move(builder).finish();
}

}  // namespace tiledag::detail::numerics
