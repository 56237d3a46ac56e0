#pragma once

// A library operator at run time. The C++ functions, the command line and Python all call this.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tiledag/ops/framework/definition.h>
#include <tiledag/ops/framework/signature.h>
#include <tiledag/runtime/call/seed.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag::detail {

/// Up to kCapacity elements, held without allocating.
template <class T, size_t kCapacity>
class InlineList {
 public:
  InlineList() {}
  InlineList(const InlineList& other) {
    for (const T& item : other) push_back(item);
  }
  InlineList& operator=(const InlineList&) = delete;
  ~InlineList() { std::destroy_n(items_, size_); }

  void push_back(const T& item) { std::construct_at(items_ + size_++, item); }
  size_t size() const { return size_; }
  const T* data() const { return items_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](size_t i) { return items_[i]; }
  const T& operator[](size_t i) const { return items_[i]; }

 private:
  size_t size_ = 0;
  union {
    T items_[kCapacity];
  };
};

/// One argument for each parameter, checked, with defaults and a new seed filled in.
using CompleteArguments = InlineList<Argument, kMaxParameters>;

/// An operator for certain dtypes, ranks and kernel-selecting arguments.
struct Variant {
  /// Its inputs are the tensor arguments, and its Vars the numbers, each in the parameters' order.
  /// A number that lies on a GPU is a tensor argument.
  Graph graph;
  Kernel kernel;
};

/// A call that is ready to run: variant->kernel(inputs, vars) gives its results.
struct BoundCall {
  CompleteArguments arguments;
  std::shared_ptr<const Variant> variant;
  InlineList<Tensor, kMaxParameters> inputs;  ///< a spec leaves none here
  InlineList<Scalar, 2 * kMaxParameters> vars;
  DrawnSeeds seeds;  ///< among those
};

/// Every function throws Error, in the operator's name, for arguments that it does not take.
class Operator {
 public:
  Operator(std::string_view name, std::string_view schema, OperatorDefinition definition);

  const Signature& signature() const { return signature_; }
  const OperatorDefinition& definition() const { return definition_; }

  /// Once this thread has seen such arguments, it takes no lock and allocates nothing.
  BoundCall bind(Arguments arguments) const;
  /// An operator that works in place gives the tensors that it wrote.
  std::vector<Tensor> run(const BoundCall& call, void* stream = nullptr) const;
  void run_into(List<Tensor> outputs, const BoundCall& call, void* stream = nullptr) const;

  /// Joins the graph that the Values among the arguments are of. The definition's `check` is not
  /// called there.
  std::vector<Value> trace(Arguments arguments) const;

  /// As bind's variant. It reads dtypes and ranks, but no shapes.
  std::shared_ptr<const Variant> variant(Arguments arguments) const;

 private:
  std::shared_ptr<const Variant> find_variant(const CompleteArguments& arguments) const;
  Variant make_variant(const CompleteArguments& arguments) const;
  std::vector<Value> apply_formula(Arguments arguments) const;

  Signature signature_;
  OperatorDefinition definition_;
};

/// Checks each argument against its parameter, and gives it the one form that the parameter's kind
/// is held in. Where the call is traced, Values stand for tensors, and a Seed of None is left so.
void complete_arguments(const Operator& op, Arguments given, bool is_traced,
                        CompleteArguments& complete);

}  // namespace tiledag::detail
