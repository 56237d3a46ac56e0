#pragma once

// What a caller gives for one parameter of a library operator, from any language.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <tiledag/dag/formulas/value.h>
#include <tiledag/runtime/tensor/tensor.h>

namespace tiledag::detail {

/// What a parameter takes. An operator's schema spells each by its name here.
enum class Kind : uint8_t {
  // The kernel's inputs.
  Tensor,   ///< of one of the operator's dtypes
  Mask,     ///< a boolean tensor
  Indices,  ///< an i32 or i64 tensor
  Operand,  ///< a Tensor or a Number
  // The kernel's Vars: a new value compiles nothing.
  Number,  ///< held exactly
  Real,    ///< held as f64
  Pair,    ///< two Reals
  Count,   ///< an integer that is not negative, held as u64
  Seed,    ///< any integer, held as u64; None is a new one for each call
  // These select a kernel.
  Bool,
  Int,
  Ints,  ///< a list of integers, or one
  String,
  DType,
};

inline constexpr size_t kMaxParameters = 16;

/// By Kind.
inline constexpr std::string_view kKindNames[] = {"Tensor", "Mask", "Indices", "Operand", "Number",
                                                  "Real",   "Pair", "Count",   "Seed",    "Bool",
                                                  "Int",    "Ints", "String",  "DType"};

/// Each schema is read in a constant expression too, where another name does not compile.
constexpr Kind kind_named(std::string_view name) {
  size_t kind = 0;
  while (kKindNames[kind] != name) ++kind;
  return static_cast<Kind>(kind);
}

constexpr bool takes_tensor(Kind kind) { return kind <= Kind::Operand; }
constexpr bool takes_number(Kind kind) { return kind >= Kind::Operand && kind <= Kind::Seed; }
constexpr bool selects_kernel(Kind kind) { return kind >= Kind::Bool; }

/// It borrows what it is made from, but for a number or a dtype.
class Argument {
 public:
  enum class Form : uint8_t { omitted, none, tensor, spec, value, number, pair, ints, text, dtype };

  /// Left out, so that the parameter takes its default.
  Argument() = default;
  explicit Argument(std::nullopt_t /*none*/) : form_(Form::none) {}
  explicit Argument(const Tensor& tensor) : borrowed_(&tensor), form_(Form::tensor) {}
  /// Stands for a tensor where nothing is run.
  explicit Argument(const TensorSpec& spec) : borrowed_(&spec), form_(Form::spec) {}
  explicit Argument(const Value& value) : borrowed_(&value), form_(Form::value) {}
  explicit Argument(Scalar number) : number_(number), form_(Form::number) {}
  explicit Argument(const std::array<Argument, 2>& pair) : borrowed_(&pair), form_(Form::pair) {}
  explicit Argument(const Dims& ints) : borrowed_(&ints), form_(Form::ints) {}
  explicit Argument(std::string_view text)
      : borrowed_(text.data()), number_(text.size()), form_(Form::text) {}
  explicit Argument(DType dtype) : number_(static_cast<int>(dtype)), form_(Form::dtype) {}

  Form form() const { return form_; }
  bool is_none() const { return form_ == Form::none; }
  bool is_number() const { return form_ == Form::number; }
  /// A tensor, or a spec.
  bool is_tensor() const { return form_ == Form::tensor || form_ == Form::spec; }

  // Each is for its own form.
  const Tensor& tensor() const { return as<Tensor>(); }
  const Value& value() const { return as<Value>(); }
  Scalar number() const { return number_; }
  const std::array<Argument, 2>& pair() const { return as<std::array<Argument, 2>>(); }
  std::string_view text() const { return {static_cast<const char*>(borrowed_), number_.bits()}; }
  /// Also of one number.
  Dims ints() const { return is_number() ? Dims{number_.bits()} : as<Dims>(); }
  /// Of a tensor or a spec.
  const Dims& shape() const {
    return form_ == Form::tensor ? tensor().shape() : as<TensorSpec>().shape;
  }
  /// Of a tensor, a spec, a value, a number or a dtype.
  DType dtype() const {
    switch (form_) {
      case Form::tensor: return tensor().dtype();
      case Form::spec: return as<TensorSpec>().dtype;
      case Form::value: return value().dtype();
      case Form::dtype: return static_cast<DType>(number_.bits());
      default: return number_.dtype();
    }
  }

 private:
  template <class T>
  const T& as() const {
    return *static_cast<const T*>(borrowed_);
  }

  const void* borrowed_ = nullptr;
  Scalar number_;
  Form form_ = Form::omitted;
};

/// In the order of the parameters. Those at the end may be missing.
using Arguments = std::span<const Argument>;

}  // namespace tiledag::detail
