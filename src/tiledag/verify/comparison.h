#pragma once

#include <optional>
#include <string>

#include <tiledag/verify/runner.h>

namespace tiledag::detail::verify {

struct Difference {
  Case values;
  std::string place;  ///< such as "y[2,0]"
  std::string first;  ///< the two results there
  std::string second;
};

struct SearchOutcome {
  std::optional<Difference> difference;
  int64_t cases = 0;
  int64_t refused = 0;      ///< by either operator
  int64_t unconfirmed = 0;  ///< differences of compiled code that the interpreter does not have
  bool was_exhaustive = false;
};

enum class Zeros : uint8_t { signed_apart, alike };

/// Two operators whose outputs have the same dtypes and shapes.
class Comparison {
 public:
  Comparison(const Space& space, const Closed& a, const Closed& b, Zeros zeros);

  SearchOutcome search(const Effort& effort) const;
  /// Whether compiled code gives other bits for a sample. The order of a sum may be the cause.
  bool seems_to_differ(const Effort& effort) const;
  /// The smallest difference to be had from this case, if the interpreter sees one in it.
  std::optional<Difference> confirmed(const Case& values) const;

 private:
  bool differ(const Elements& a, const Elements& b, size_t element) const;
  std::optional<Difference> difference_in(const Case& values, Engine engine) const;
  /// The smallest of a batch's cases whose results differ.
  std::optional<Case> smallest_in(const Case& batch, const Results& a, const Results& b) const;

  const Space& space_;
  Runner a_;
  Runner b_;
  std::vector<std::string> names_;
  Zeros zeros_;
};

}  // namespace tiledag::detail::verify
