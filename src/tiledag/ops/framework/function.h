#pragma once

// Gives a library operator the syntax of a function. Operators whose parameters are of the same
// kinds share one type, and no formula is seen here, so the library costs a user's build little.

#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <tiledag/ops/framework/argument.h>
#include <tiledag/runtime/kernel.h>

namespace tiledag {

/// The results of an operator whose arguments decide how many there are. It is the first of them.
template <class T>
class Results : public T {
 public:
  explicit Results(std::vector<T> all) : T(all[0]), all_(std::move(all)) {}

  size_t count() const { return all_.size(); }
  const T& operator[](size_t i) const { return all_.at(i); }

 private:
  std::vector<T> all_;
};

namespace detail {

class Operator;

std::vector<Tensor> call_operator(const Operator& op, Arguments arguments,
                                  const CallOptions* options);
void call_operator_into(const Operator& op, List<Tensor> outputs, Arguments arguments,
                        const CallOptions* options);
std::vector<Value> trace_operator(const Operator& op, Arguments arguments);

/// A parameter of a call on Ts, which are Tensors or Values. {} is its default, and std::nullopt
/// is None.
template <Kind kKind, class T>
struct Given : Argument {
  static constexpr bool kIsTraced = std::is_same_v<T, Value>;

  Given() = default;
  Given(std::nullopt_t none) : Argument(none) {}
  Given(const T& operand)
    requires(takes_tensor(kKind) || kKind == Kind::Number || kKind == Kind::Real ||
             (kIsTraced && takes_number(kKind)))
      : Argument(operand) {}
  template <class Number>
    requires((Element<Number> || std::is_same_v<Number, Scalar>) &&
             (takes_number(kKind) || (kIsTraced && kKind == Kind::Tensor) || kKind == Kind::Bool ||
              kKind == Kind::Int))
  Given(Number number) : Argument(Scalar(number)) {}
  template <class Text>
    requires((kKind == Kind::String || kKind == Kind::DType) &&
             std::is_convertible_v<const Text&, std::string_view>)
  Given(const Text& text) : Argument(std::string_view(text)) {}
  Given(DType dtype)
    requires(kKind == Kind::DType)
      : Argument(dtype) {}
};

template <class T>
struct Given<Kind::Ints, T> : Argument {
  Given() = default;
  Given(const Given&) = delete;
  Given(std::nullopt_t none) : Argument(none) {}
  Given(std::initializer_list<Dims::Item> items) : list(items) { borrow(); }
  template <class Range>
    requires std::is_constructible_v<Dims, const Range&>
  Given(const Range& items) : list(items) {
    borrow();
  }
  template <class Integer>
    requires std::is_integral_v<Integer>
  Given(Integer one) : Argument(Scalar(one)) {}

  void borrow() { static_cast<Argument&>(*this) = Argument(list); }
  Dims list;
};

template <class T>
struct Given<Kind::Pair, T> : Argument {
  Given() = default;
  Given(const Given&) = delete;
  Given(const Given<Kind::Real, T>& first, const Given<Kind::Real, T>& second)
      : items{first, second} {
    static_cast<Argument&>(*this) = Argument(items);
  }

  std::array<Argument, 2> items;
};

/// One output, or several in braces.
struct GivenOutputs : List<Tensor> {
  using List<Tensor>::List;
  GivenOutputs(const Tensor& one) : List<Tensor>(std::span(&one, 1)) {}
};

template <size_t... kResult, class T>
auto as_results(std::vector<T> all) {
  if constexpr (sizeof...(kResult) == 0) {
    return Results<T>(std::move(all));
  } else if constexpr (sizeof...(kResult) == 1) {
    return std::move(all[0]);
  } else {
    return std::array{std::move(all[kResult])...};
  }
}

template <class T, size_t>
using Repeat = T;

using GetOperator = const Operator& (*)();

template <Kind...>
struct Kinds {};

/// The calls that give the parameters `Taken`, and those that give some of `Rest` too.
template <class ResultNumbers, class Taken, class Rest>
struct Function;

/// What ends the chain of bases.
struct FunctionBase {
  void operator()(FunctionBase) const = delete;
  void into() const = delete;

  GetOperator get_operator;
};

template <class ResultNumbers, class Taken, class Rest>
struct Longer {
  using Type = FunctionBase;
};
template <class ResultNumbers, Kind... kTaken, Kind kNext, Kind... kRest>
struct Longer<ResultNumbers, Kinds<kTaken...>, Kinds<kNext, kRest...>> {
  using Type = Function<ResultNumbers, Kinds<kTaken..., kNext>, Kinds<kRest...>>;
};

/// For `f`, an object of this type:
///   f(arguments..., options)                  runs, and returns new outputs
///   f.into(outputs..., arguments..., options) writes to the given ones
///   f(arguments...), on Values                joins the formula that is being fused
/// The options, and arguments from the end, may be left out. Several results are a std::array. With
/// no ResultNumbers their count varies: they are Results, and `into` takes them in braces.
template <size_t... kResult, Kind... kTaken, class Rest>
struct Function<std::index_sequence<kResult...>, Kinds<kTaken...>, Rest>
    : Longer<std::index_sequence<kResult...>, Kinds<kTaken...>, Rest>::Type {
  using Base = typename Longer<std::index_sequence<kResult...>, Kinds<kTaken...>, Rest>::Type;
  using Base::into;
  using Base::operator();
  using All = std::array<Argument, sizeof...(kTaken)>;

  constexpr explicit Function(GetOperator get) : Base{get} {}

  auto operator()(const Given<kTaken, Value>&... arguments) const {
    return as_results<kResult...>(trace_operator(this->get_operator(), All{arguments...}));
  }
  auto operator()(const Given<kTaken, Tensor>&... arguments) const {
    return as_results<kResult...>(call_operator(this->get_operator(), All{arguments...}, nullptr));
  }
  void into(const Repeat<Tensor, kResult>&... outputs,
            const Given<kTaken, Tensor>&... arguments) const
    requires(sizeof...(kResult) > 0)
  {
    call_operator_into(this->get_operator(), {outputs...}, All{arguments...}, nullptr);
  }
  void into(GivenOutputs outputs, const Given<kTaken, Tensor>&... arguments) const
    requires(sizeof...(kResult) == 0)
  {
    call_operator_into(this->get_operator(), outputs, All{arguments...}, nullptr);
  }

  // Templates, so that a last {} is an argument rather than the options.
  template <class = void>
  auto operator()(const Given<kTaken, Tensor>&... arguments, const CallOptions& options) const {
    return as_results<kResult...>(call_operator(this->get_operator(), All{arguments...}, &options));
  }
  template <class = void>
    requires(sizeof...(kResult) > 0)
  void into(const Repeat<Tensor, kResult>&... outputs, const Given<kTaken, Tensor>&... arguments,
            const CallOptions& options) const {
    call_operator_into(this->get_operator(), {outputs...}, All{arguments...}, &options);
  }
  template <class = void>
    requires(sizeof...(kResult) == 0)
  void into(GivenOutputs outputs, const Given<kTaken, Tensor>&... arguments,
            const CallOptions& options) const {
    call_operator_into(this->get_operator(), outputs, All{arguments...}, &options);
  }
};

/// What a schema decides of its function's type.
struct FunctionForm {
  Kind kinds[kMaxParameters] = {};
  size_t parameters = 0;
  size_t required = 0;  ///< up to the last that has no default
  size_t results = 0;   ///< 0 where their count varies
};

/// "(Tensor x, Real eps=1e-5) -> Tensor" gives {{Tensor, Real}, 2, 1, 1}.
constexpr FunctionForm form_of(const char* schema) {
  FunctionForm form;
  const char* at = schema;
  // A parameter begins after ( or ", " with its Kind, and no default begins with a capital there.
  for (; at[0] != '-' || at[1] != '>'; ++at) {
    if (*at < 'A' || *at > 'Z' || (at[-1] != '(' && at[-1] != ' ')) continue;
    const char* const first = at;
    while (*at != ' ' && *at != '!' && *at != '?') ++at;
    form.kinds[form.parameters++] = kind_named({first, at});
    while (*at != '=' && *at != ',' && *at != ')') ++at;
    if (*at != '=') form.required = form.parameters;
  }
  for (; *at != 0 && *at != '?'; ++at) form.results += *at == 'T' ? 1 : 0;
  if (*at == '?') form.results = 0;
  return form;
}

template <FunctionForm kForm, size_t... kRequired, size_t... kOptional>
Function<std::make_index_sequence<kForm.results>, Kinds<kForm.kinds[kRequired]...>,
         Kinds<kForm.kinds[kForm.required + kOptional]...>>
    function_of(std::index_sequence<kRequired...>, std::index_sequence<kOptional...>);

template <FunctionForm kForm>
using FunctionOf =
    decltype(function_of<kForm>(std::make_index_sequence<kForm.required>(),
                                std::make_index_sequence<kForm.parameters - kForm.required>()));

}  // namespace detail
}  // namespace tiledag
