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

// An element of a result that is converted as it is read and written.
template <class Stored>
struct Reference {
  using Value = ValueOf<Stored>;
  Stored* place;

  GPUOPS_KERNEL operator Value() const { return Element<Stored>::load(*place); }
  GPUOPS_KERNEL Value operator=(Value value) const {
    *place = Element<Stored>::store(value);
    return *this;
  }
  GPUOPS_KERNEL Value operator=(const Reference& other) const { return *this = Value(other); }
  GPUOPS_KERNEL Value operator+=(Value value) const { return *this = *this + value; }
  GPUOPS_KERNEL Value operator-=(Value value) const { return *this = *this - value; }
  GPUOPS_KERNEL Value operator*=(Value value) const { return *this = *this * value; }
  GPUOPS_KERNEL Value operator/=(Value value) const { return *this = *this / value; }
};

// Stands in for a pointer to such elements.
template <class Stored>
struct Converting {
  Stored* first;

  GPUOPS_KERNEL Reference<Stored> operator[](int64_t index) const { return {first + index}; }
  GPUOPS_KERNEL Converting operator+(int64_t count) const { return {first + count}; }
};

template <class Stored>
struct Converting<const Stored> {
  const Stored* first;

  GPUOPS_KERNEL auto operator[](int64_t index) const { return Element<Stored>::load(first[index]); }
  GPUOPS_KERNEL Converting operator+(int64_t count) const { return {first + count}; }
};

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
