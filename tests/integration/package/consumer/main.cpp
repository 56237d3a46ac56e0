#include <tiledag/tiledag.h>

#include <cstdio>

#include "halve_dag.h"

int main() {
  half values[2] = {1, 6};
  const tiledag::Tensor x = tiledag::Tensor::view(values, {2});
  const tiledag::Tensor halved = tiledag::compile<Halve::OpDag>()({x})[0];
  const tiledag::Tensor dx = tiledag::ops::threshold_grad_v2_d(halved, x);

  const float first = dx.data<half>()[0];
  const float second = dx.data<half>()[1];
  std::printf("%g %g\n", first, second);
  return first == 0 && second == 3 ? 0 : 1;
}
