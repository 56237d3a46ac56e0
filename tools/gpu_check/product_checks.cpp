#include "gpu_check/checks.h"
#include "support/cases/product_case.h"

namespace tiledag::test {

std::vector<Check> product_checks(int architecture) {
  std::vector<Check> checks;
  for (const ProductCase& product : product_cases(architecture)) {
    checks.push_back({"matmul " + product.name(),
                      [product](const ScheduleTally&) { return check_product(product); }});
  }
  return checks;
}

}  // namespace tiledag::test
