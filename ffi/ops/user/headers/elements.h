// How elements are stored, and what a body sees of them.
#pragma once

#include <cstdint>

#include "numeric/portable.h"

namespace gpuops::user {

// A body computes with a Value. The headers of the 16-bit floats specialize this.
template <class Stored>
struct Element {
  using Value = Stored;
  GPUOPS_KERNEL static Value load(Stored stored) { return stored; }
  GPUOPS_KERNEL static Stored store(Value value) { return value; }
};

// A bool, as compilers vectorize it.
enum class Flag : uint8_t {};

template <>
struct Element<Flag> {
  using Value = bool;
  GPUOPS_KERNEL static bool load(Flag stored) { return stored != Flag{}; }
  GPUOPS_KERNEL static Flag store(bool value) { return static_cast<Flag>(value); }
};

template <class Stored>
struct Element<const Stored> : Element<Stored> {};

template <class Stored>
using ValueOf = typename Element<Stored>::Value;

template <class T, class Bits>
GPUOPS_KERNEL T from_bits(Bits bits) {
  static_assert(sizeof(T) == sizeof(Bits));
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <int kSize, class From, class To>
GPUOPS_KERNEL void copy(From from, To* to) {
  for (int i = 0; i < kSize; ++i) to[i] = To(from[i]);
}

// An element of an array that is no plain pointer, but has `get` and `set`.
template <class Array>
struct Reference {
  using Value = typename Array::Value;
  Array array;
  int64_t index;

  GPUOPS_KERNEL operator Value() const { return array.get(index); }
  GPUOPS_KERNEL Value operator=(Value value) const {
    array.set(index, value);
    return *this;
  }
  GPUOPS_KERNEL Value operator=(const Reference& other) const { return *this = Value(other); }
  GPUOPS_KERNEL Value operator+=(Value value) const { return *this = *this + value; }
  GPUOPS_KERNEL Value operator-=(Value value) const { return *this = *this - value; }
  GPUOPS_KERNEL Value operator*=(Value value) const { return *this = *this * value; }
  GPUOPS_KERNEL Value operator/=(Value value) const { return *this = *this / value; }
};

// Stands in for a pointer into such an array.
template <class Array, bool kWrites>
struct View {
  Array array;
  int64_t offset = 0;

  GPUOPS_KERNEL auto operator[](int64_t index) const {
    if constexpr (kWrites) {
      return Reference<Array>{array, offset + index};
    } else {
      return array.get(offset + index);
    }
  }
  GPUOPS_KERNEL View operator+(int64_t count) const { return {array, offset + count}; }
};

template <class Stored>
struct InMemory {
  using Value = ValueOf<Stored>;
  Stored* first;

  GPUOPS_KERNEL Value get(int64_t index) const { return Element<Stored>::load(first[index]); }
  GPUOPS_KERNEL void set(int64_t index, Value value) const {
    first[index] = Element<Stored>::store(value);
  }
};

template <class Stored>
inline constexpr bool kIsWritable = true;
template <class Stored>
inline constexpr bool kIsWritable<const Stored> = false;

// Its elements are converted as they are read and written.
template <class Stored>
using Converting = View<InMemory<Stored>, kIsWritable<Stored>>;

template <class Stored>
GPUOPS_KERNEL Converting<Stored> view_of(Stored* first) {
  return {{first}};
}

// The pointer itself, unless its elements must be converted.
template <class Stored>
GPUOPS_KERNEL auto values_of(Stored* first) {
  if constexpr (sizeof(ValueOf<Stored>) > sizeof(Stored)) {
    return view_of(first);
  } else {
    return first;
  }
}

// Adds a leading dimension to a pointer, or to other Rows.
template <class Row>
struct Rows {
  Row first;
  int64_t stride;

  GPUOPS_KERNEL Row operator[](int64_t index) const { return first + index * stride; }
  GPUOPS_KERNEL Rows operator+(int64_t count) const { return {first + count, stride}; }
};

template <class Row>
GPUOPS_KERNEL Rows<Row> rows(Row first, int64_t stride) {
  return {first, stride};
}

}  // namespace gpuops::user
