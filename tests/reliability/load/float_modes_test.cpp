// Each mode is set before the library has made anything, so that all it keeps is made under it.

#include <bit>
#include <cfenv>

#include <fmt/format.h>

#include <tiledag/dag/text/graph_text.h>
#include <tiledag/ops/framework/settings.h>
#include <tiledag/ops/registry.h>

#include "harness.h"

namespace tiledag::test {
namespace {

/// The control bits, without the flags that arithmetic raises.
uint64_t float_control() {
#if defined(__x86_64__)
  return (__builtin_ia32_stmxcsr() & ~0x3f) << 16 | std::fegetround() | fegetexcept();
#else
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
#endif
}

void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  asm volatile("msr fpcr, %0" : : "r"(float_control() | 1 << 24));
#endif
}

const std::pair<const char*, void (*)()> kFloatModes[] = {
    {"upward", [] { std::fesetround(FE_UPWARD); }},
    {"toward zero", [] { std::fesetround(FE_TOWARDZERO); }},
    {"flush to zero", flush_subnormals},
    {"trap", [] { feenableexcept(FE_ALL_EXCEPT); }},
};

std::string bits_of_all(const std::vector<Tensor>& tensors) {
  std::string text;
  for (const Tensor& tensor : tensors)
    text += fmt::format("{:x}\n", fmt::join(download(tensor).bits, " "));
  return text;
}

using Third = Bind<Vec::Div<float>, MAKE_CONST(float, 1), MAKE_CONST(float, 3)>;
using FoldedDag = DAGSch<
    Elems<Bind<Vec::CopyOut<float>, Placeholder::Out0<float>,
               Bind<Vec::Mul<float>, Bind<Vec::CopyIn<float>, Placeholder::In0<float>>, Third>>>>;

constexpr float kTiny = 0x1p-140f;

/// Lines of results' bits. This function itself does no arithmetic.
std::string results_on(Device device) {
  const Tensor x = tensor_of<float>({kTiny, 0.1f, -3e38f, 0, NAN, 7}, {6}, device);
  const Kernel formula = fuse([](const Value& a, const Value& number) {
    const Value folded = cast(a * 0 + 1, DType::f32) / 3 + sqrt(cast(number, DType::f32));
    return std::tuple(a + kTiny, a * number, exp(a) / a, cast(a, DType::bf16), folded, a + 0.1,
                      log(cast(a, DType::f64)), a * bfloat16_t(0x1p-130f));
  });
  const Kernel reread(Graph(detail::parse_graph(formula.graph({x}).text(), "text")));
  std::string text = bits_of_all(formula({x}, {kTiny})) + bits_of_all(reread({x}, {0.3}));
  text += bits_of_all(compile<FoldedDag>()({x})) + bits_of_all({ops::leaky_relu(x)});
  text += error_of([&] { ops::dropout(x, NAN); }) + error_of([&] { ops::dropout(x, -0x1p-1070); });
  if (device.is_cuda()) return text;

  const Tensor square = tensor_of<float>({kTiny, 0.1f, kTiny, 0.7f}, {2, 2});
  text += bits_of_all({ops::matmul(square, square), ops::mean(square), ops::gelu(x)});
  text += bits_of_all({ops::sum(Tensor::view(x.data<float>() + 1, {4 * kEnoughForThePool}, {0}))});
  for (const detail::Elements& result :
       detail::interpret(formula.graph({x}).flat(), {{download(x)}}, {{Scalar(kTiny).bits()}}))
    text += fmt::format("{:x}\n", fmt::join(result.bits, " "));
  text += to_string(formula.plan({TensorSpec(DType::f32, {999, 777}, {1, 999})}));
  text += graph_of<Grad<FoldedDag>>().text() + to_svg(formula.graph({x}));
  for (const detail::Operator* op : detail::library_operators()) {
    const detail::Example example = example_of(*op, op->definition().dtypes[0], {4, 6});
    const detail::BoundCall call = op->bind(example.arguments());
    text += call.variant->graph.text();
    for (const Scalar number : call.vars) {
      if (number.dtype() == DType::f64) text += fmt::format("{:x}\n", number.bits());  // no seed
    }
  }
  return text;
}

class FloatModes : public OnEachDevice {};
TILEDAG_ON_EACH_DEVICE(FloatModes);

TEST_P(FloatModes, ChangeNothingAndAreKept) {
  in_new_process([] {
    const std::string expected = in_forked_child([] { return results_on(device()); });
    ASSERT_THAT(expected, testing::StartsWith("400 3dcccccd "));  // 2^-140 + 2^-140, and 0.1
    for (const auto& [name, set_mode] : kFloatModes) {
      const std::string found = in_forked_child([set_mode = set_mode] {
        set_mode();
        const uint64_t control = float_control();
        const std::string text = results_on(device());
        return float_control() == control ? text : "the mode was changed";
      });
      const size_t same = std::ranges::mismatch(found, expected).in1 - found.begin();
      const size_t from = same - std::min<size_t>(same, 40);
      EXPECT_EQ(found.substr(from, 120), expected.substr(from, 120)) << name;
    }
  });
}

}  // namespace
}  // namespace tiledag::test
