#pragma once

// Bind, which applies a node to its operands.
//
// Were Bind a class template, its name would spell out its whole tree, which doubles with each
// value that is used twice; compilers write such names into debug information and diagnostics. So
// Bind is an alias of Bound<hash>. The Definition of each Bind is evaluated where it is written,
// refers to its operands by their short names, and is found again from the hash through a friend.

#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <tiledag/dag/types/ill_typed.h>
#include <tiledag/dag/types/nodes.h>
#include <tiledag/dag/types/placeholder.h>
#include <tiledag/dag/types/type_rules.h>

namespace tiledag::detail {

constexpr uint64_t mix_hash(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9 + 1;
}

template <class Node>
inline constexpr uint64_t kNameHash = [] {
  uint64_t hash = 0;
  for (const char* letter = signature_of<Node>(); *letter != 0; ++letter) {
    hash = mix_hash(hash, static_cast<unsigned char>(*letter));
  }
  return hash;
}();

/// The user's own nodes in a DAG. Two of them may share a name, in different scopes or files, so a
/// hash of names cannot tell them apart.
template <class... Nodes>
struct OwnNodes {};

// The union, in a fold expression.
template <class... Nodes>
OwnNodes<Nodes...> operator|(OwnNodes<Nodes...>, OwnNodes<>) {
  return {};
}
template <class... Nodes, class Next, class... Others>
auto operator|(OwnNodes<Nodes...>, OwnNodes<Next, Others...>) {
  return std::conditional_t<(std::is_same_v<Nodes, Next> || ...), OwnNodes<Nodes...>,
                            OwnNodes<Nodes..., Next>>() |
         OwnNodes<Others...>();
}

template <uint64_t kHash, class Own>
struct Bound {
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wnon-template-friend"
#endif
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1301  // the same warning
#endif
  friend constexpr auto definition_of(const Bound*);
#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif
#pragma GCC diagnostic pop
};

/// The definition of a placeholder or a constant.
template <Form kForm, Role kRole, DType kDType, uint64_t kImmediate, DType kWritten = kDType>
struct Leaf {
  using Name = Leaf;
  using Own = OwnNodes<>;
  using Fault = void;
  static constexpr uint64_t kHash =
      mix_hash(mix_hash(0, uint64_t(kForm) | uint64_t(kRole) << 8 | uint64_t(kDType) << 16 |
                               uint64_t(kWritten) << 24),
               kImmediate);
  static constexpr Binding kBinding = {
      {kForm, 0, kWritten}, {kRole, kDType}, kDType, {}, kImmediate};
};

template <class T, Role kRole>
inline constexpr Role kLeafRole =
    Element<T>                                            ? kRole
    : std::is_same_v<T, uint1_t> && kRole == Role::tensor ? Role::packed
                                                          : Role::invalid;

template <class Attr>
inline constexpr Role kInputRole =
    std::is_same_v<Attr, placeholder::ScalarAttr<true>> ? Role::number : Role::tensor;

// Overloads, so that a type which derives from an operand is that operand. None is ever called.
template <class T, class Attr, int kIndex>
Leaf<Form::input, kLeafRole<T, kInputRole<Attr>>, element_dtype<T>(), uint64_t(kIndex)>*
definition_of(const placeholder::Holder<T, Attr, kIndex>*);
template <int kIndex, class T>
Leaf<Form::output, kLeafRole<T, Role::tensor>, element_dtype<T>(), uint64_t(kIndex)>* definition_of(
    const placeholder::Out<kIndex, T>*);
template <class T, int kIndex>
Leaf<Form::var, kLeafRole<T, Role::number>, element_dtype<T>(), uint64_t(kIndex)>* definition_of(
    const placeholder::Var<T, kIndex>*);
template <class T, DType kWritten, uint64_t kBits>
Leaf<Form::constant, kLeafRole<T, Role::number>, element_dtype<T>(), kBits, kWritten>*
definition_of(const Constant<T, kWritten, kBits>*);
template <Form kForm, Role kRole, DType kDType, uint64_t kImmediate, DType kWritten>
Leaf<kForm, kRole, kDType, kImmediate, kWritten>* definition_of(
    const Leaf<kForm, kRole, kDType, kImmediate, kWritten>*);
Leaf<Form::constant, Role::invalid, DType::f32, 0>* definition_of(const volatile void*);

// A class, so that the compiler resolves the overloads once for each operand.
template <class Operand>
struct Lookup {
  using Type = std::remove_pointer_t<decltype(definition_of(std::add_pointer_t<Operand>()))>;
};
template <class Operand>
using DefinitionOf = typename Lookup<Operand>::Type;

/// What the Ascend headers' bases of hand-written nodes derive from.
struct DeviceCode {};

template <class Node>
concept BuiltInNode = requires { Node::kNode; } && !requires { &Node::apply; };

template <class Node, size_t... kIndex>
Value call_own_node(const Value* operands) {
  return Node::apply(operands[kIndex]...);
}

template <class Node, size_t... kIndex>
constexpr NodeSpec spec_of(std::index_sequence<kIndex...> /*operands*/) {
  if constexpr (BuiltInNode<Node>) {
    return Node::kNode;
  } else if constexpr (sizeof...(kIndex) > 0 && requires(const Value* operands) {
                         Value(Node::apply(operands[kIndex]...));
                       }) {
    NodeSpec node = {Form::own, sizeof...(kIndex)};
    node.keeps_type = true;
    if constexpr (requires { typename Node::Result; }) {
      node = make_node<typename Node::Result>(Form::own, sizeof...(kIndex), Takes::anything);
    }
    node.formula = &call_own_node<Node, kIndex...>;
    return node;
  } else if constexpr (requires { &Node::apply; }) {
    return {.problem = Problem::operand_count};
  } else if constexpr (requires {
                         sizeof(Node);
                         requires std::is_base_of_v<DeviceCode, Node>;
                       }) {
    return {.problem = Problem::device_code};
  } else {
    return {.problem = Problem::not_a_node};
  }
}

/// The operands are Names: each a Bound or a Leaf.
template <class Node, class... Operands>
struct Definition {
  static constexpr NodeSpec kSpec = spec_of<Node>(std::index_sequence_for<Operands...>());
  static constexpr std::array<const Binding*, sizeof...(Operands)> kOperands = {
      &DefinitionOf<Operands>::kBinding...};
  static constexpr Typing kTyping = type_of_bind(kSpec, kOperands);
  static constexpr Binding kBinding = {kSpec, kTyping.type, kTyping.working, kOperands};
  static constexpr uint64_t kHash = [] {
    uint64_t hash = kNameHash<Node>;
    ((hash = mix_hash(hash, DefinitionOf<Operands>::kHash)), ...);
    return hash;
  }();

  using Own = decltype((std::conditional_t<BuiltInNode<Node>, OwnNodes<>, OwnNodes<Node>>() | ... |
                        typename DefinitionOf<Operands>::Own()));
  using Name = Bound<kHash, Own>;
  /// The first IllTyped that this value depends on, not yet instantiated; or void.
  using Fault = typename FirstFault<
      typename DefinitionOf<Operands>::Fault...,
      std::conditional_t<kBinding.type.role != Role::invalid, void,
                         IllTyped<kTyping.problem, Node,
                                  OperandShown<DefinitionOf<Operands>::kBinding.type.role,
                                               DefinitionOf<Operands>::kBinding.type.dtype>...>>>::
      Type;

  friend constexpr auto definition_of(const Name*) { return static_cast<Definition*>(nullptr); }
};

template <class Node = void, class... Operands>
struct BindOf {
  using Name = typename Definition<Node, typename DefinitionOf<Operands>::Name...>::Name;
};

}  // namespace tiledag::detail

namespace tiledag {

/// Bind<Node, Operands...> applies a node to other Binds, placeholders or constants.
template <class... NodeAndOperands>
using Bind = typename detail::BindOf<NodeAndOperands...>::Name;

}  // namespace tiledag
