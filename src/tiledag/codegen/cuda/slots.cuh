#pragma once

// A slot is a value that stands at one place of a node's operand or results. Each has:
//
//   kRank
//   moved<kAxis>(places)        the slot, so many places on; it may leave the tensors
//   at(i0, i1, ...)            the same, along the first axes
//
// A load slot has:
//
//   Type                       what it gives
//   get(inside = true)         one element
//   load<kAxis>(lanes, inside = true)   fills `Type lanes[N]` from N places along the axis
//   Raw<N>, fetch<kAxis, N>(inside = true), compute(raw, lanes)
//                              the two halves of load: the first only reads memory
//   kIsPlain                   whether it only reads a tensor, or only reads and widens one;
//   plain()                    if so, that SlotTensor
//
// The store slot has:
//
//   kUses[result]              whether a result is needed
//   put(results...)            one element of each of the node's results
//   store<kAxis>(lanes...)     an array of N lanes for each
//
// Where `inside` is false no memory is read, and each tensor gives 0. The N lanes must all be
// inside the tensors, and start at a multiple of N. For a multiple of a smaller power of two, say
// load<kAxis, kMultiple>, fetch<kAxis, N, kMultiple> or store<kAxis, kMultiple>.

// Lanes whose loads may still be in flight. Narrow ones stay in the words that they came in, since
// to unpack them is to wait for them. The compiler knows `in_words`, and keeps only one array.
template <class T, int N>
struct Fetched {
  static constexpr int kPerWord = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  T lanes[N];
  u32 words[(N + kPerWord - 1) / kPerWord];
  bool in_words;

  __device__ __forceinline__ T operator[](int i) const {
    return in_words ? T(words[i / kPerWord] >> i % kPerWord * 8 * sizeof(T)) : lanes[i];
  }
};

// kMoving and kAdjacent are the axes along which the stride is not 0, and is 1. The rows along an
// adjacent axis start at a multiple of kAlignment bytes.
template <class T, int kRank, u32 kMoving, u32 kAdjacent, int kAlignment>
struct SlotTensor {
  using Type = T;
  T* data;
  Index strides[kRank == 0 ? 1 : kRank];
  Index offset;

  template <int kAxis>
  __device__ __forceinline__ Index stride() const {
    return !(kMoving >> kAxis & 1) ? 0 : kAdjacent >> kAxis & 1 ? 1 : strides[kAxis];
  }
  template <int kAxis>
  __device__ __forceinline__ void move(Index places) {
    offset += places * stride<kAxis>();
  }
  __device__ __forceinline__ T* address() const { return data + Offset(offset); }

  __device__ static constexpr int alignment_at(int multiple) {
    const int bytes = (multiple & -multiple) * sizeof(T);
    return bytes < kAlignment ? bytes : kAlignment;
  }
  template <int kAxis, int kMultiple, int N>
  __device__ __forceinline__ void read(T (&lanes)[N], bool inside) const {
    if constexpr (N == 1 || !(kMoving >> kAxis & 1)) {
      broadcast(lanes, address(), inside);
    } else if constexpr (kAdjacent >> kAxis & 1) {
      load<alignment_at(kMultiple)>(lanes, address(), inside);
    } else {
      gather(lanes, address(), Offset(stride<kAxis>()), inside);
    }
  }
  template <int kAxis, int kMultiple, int N>
  __device__ __forceinline__ void read(Fetched<T, N>& to, bool inside) const {
    if constexpr (sizeof(T) < 4 && (kAdjacent >> kAxis & 1) && alignment_at(kMultiple) >= 4 &&
                  N * sizeof(T) % 4 == 0) {
      to.in_words = true;
      load<alignment_at(kMultiple)>(to.words, reinterpret_cast<const u32*>(address()), inside);
    } else {
      read<kAxis, kMultiple>(to.lanes, inside);
    }
  }
  template <int kAxis, int kMultiple, int N>
  __device__ __forceinline__ void write(const T (&lanes)[N]) const {
    if constexpr (kAdjacent >> kAxis & 1) {
      store<alignment_at(kMultiple)>(address(), lanes);
    } else {
      scatter(address(), Offset(stride<kAxis>()), lanes);
    }
  }
};

// An operand whose elements are their own offsets.
template <int kRank, u32 kMoving, u32 kAdjacent>
struct SlotIndex : SlotTensor<i64, kRank, kMoving, kAdjacent, 8> {
  template <int kAxis, int kMultiple, int N>
  __device__ __forceinline__ void read(i64 (&lanes)[N], bool) const {
    count_up(lanes, u64(this->data) + Offset(this->offset), Offset(this->template stride<kAxis>()));
  }
  template <int kAxis, int kMultiple, int N>
  __device__ __forceinline__ void read(Fetched<i64, N>& to, bool inside) const {
    read<kAxis, kMultiple>(to.lanes, inside);
  }
};

// What all slots make of the few members that are generated for each.
template <class Slot>
struct SlotBase {
  template <int kAxis>
  __device__ __forceinline__ Slot moved(Index places) const {
    Slot slot = self();
    slot.template move<kAxis>(places);
    return slot;
  }
  template <int kAxis = 0, class... Rest>
  __device__ __forceinline__ Slot at(Index places, Rest... rest) const {
    if constexpr (sizeof...(Rest) == 0) {
      return moved<kAxis>(places);
    } else {
      return moved<kAxis>(places).template at<kAxis + 1>(rest...);
    }
  }

  template <int kAxis, int kMultiple = 0, class T, int N>
  __device__ __forceinline__ void load(T (&lanes)[N], bool inside = true) const {
    self().compute(self().template fetch < kAxis, N, kMultiple == 0 ? N : kMultiple > (inside),
                   lanes);
  }
  __device__ __forceinline__ auto get(bool inside = true) const {
    typename Slot::Type lanes[1];
    load<0>(lanes, inside);
    return lanes[0];
  }

 private:
  __device__ __forceinline__ const Slot& self() const { return static_cast<const Slot&>(*this); }
};
