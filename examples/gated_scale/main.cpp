#include <cstdio>
#include <vector>

#include "gated_scale.h"

using tiledag::Tensor;

int main() {
  const float xs[6] = {1, 2, 3, 4, 5, 6};
  const float gates[3] = {1, -1, 1};
  try {
    const Tensor x = Tensor::view(xs, {2, 3});
    const Tensor gate = Tensor::view(gates, {3});  // broadcast over both rows

    const tiledag::Kernel kernel = tiledag::compile<example::GatedScale<float>>();
    const std::vector<Tensor> outputs = kernel({x, gate}, {0.5});

    std::printf("y =");
    for (int i = 0; i < outputs[0].size(); ++i) std::printf(" %g", outputs[0].data<float>()[i]);
    std::printf("\n\n%s\n", to_string(kernel.plan({x, gate})).c_str());
  } catch (const tiledag::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
