// Holds the parameters of a user's own CUDA kernel against what the signature will pass.
#pragma once

#include <cstdint>

#include "ops/user/headers/arguments.h"
#include "ops/user/headers/elements.h"

namespace gpuops::user {

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class T>
concept Integer = !__is_class(T) && !__is_enum(T) && !kSame<T, bool> && requires(T t) { t % 2; };
template <class T>
concept Whole = Integer<T> || __is_enum(T);
template <class T>
concept Real = kSame<T, float> || kSame<T, double>;

// For decltype: any object of a type, and the type with no const or __restrict__.
template <class T>
__device__ T& some();
template <class T>
__device__ T bare(T);

// Whether a kernel that reads a Used gets the value of a Declared.
template <class Used, class Declared>
__device__ constexpr bool is_alike() {
  if constexpr (Integer<Used> && Integer<Declared>) {
    return sizeof(Used) == sizeof(Declared) && (Used(-1) < 0) == (Declared(-1) < 0);
  } else if constexpr (__is_class(Used) && requires(Declared z) { z.imag(); }) {
    // Each library has a complex type of its own.
    return sizeof(Used) == sizeof(Declared);
  } else {
    return kSame<Used, Declared>;
  }
}

// Whether elements may be read as these: alone, a few as a vector such as float2, or as a struct
// those of a last core dimension with the fixed extent kLast.
template <class Used, class Declared, int kLast>
__device__ constexpr bool is_view() {
  if constexpr (kSame<Used, void>) {
    return true;
  } else if constexpr (requires(Used vector) { vector.x; }) {
    return is_alike<Used, Declared>() || (is_alike<decltype(bare(some<Used>().x)), Declared>() &&
                                          sizeof(Used) % sizeof(Declared) == 0);
  } else {
    return is_alike<Used, Declared>() ||
           (__is_class(Used) && kLast > 1 && sizeof(Used) == kLast * sizeof(Declared));
  }
}

template <class Parameter, class Declared, int kLast>
inline constexpr bool kWrites = false;
template <class Used, class Declared, int kLast>
inline constexpr bool kWrites<Used*, Declared, kLast> = is_view<Used, Declared, kLast>();
template <class Used, class Declared, int kLast>
inline constexpr bool kWrites<volatile Used*, Declared, kLast> = is_view<Used, Declared, kLast>();
template <class Used, class Declared, int kLast>
inline constexpr bool kWrites<const Used*, Declared, kLast> = false;
template <class Used, class Declared, int kLast>
inline constexpr bool kWrites<const volatile Used*, Declared, kLast> = false;

template <class Parameter, class Declared, int kLast>
inline constexpr bool kReads = kWrites<Parameter, Declared, kLast>;
template <class Used, class Declared, int kLast>
inline constexpr bool kReads<const Used*, Declared, kLast> = kWrites<Used*, Declared, kLast>;

// Whether a __constant__ variable may be filled with such elements. A struct may hold anything.
template <class Variable, class Declared>
inline constexpr bool kHolds = is_view<Variable, Declared, 0>() ||
                               (__is_class(Variable) && !requires(Variable own) { own.x; });
template <class Variable, int kCount, class Declared>
inline constexpr bool kHolds<Variable[kCount], Declared> = kHolds<Variable, Declared>;

template <class Function, int kIndex>
struct ParameterOf {
  struct Type {};
};
template <class First, class... Rest, int kIndex>
struct ParameterOf<void (*)(First, Rest...), kIndex> : ParameterOf<void (*)(Rest...), kIndex - 1> {
};
template <class First, class... Rest>
struct ParameterOf<void (*)(First, Rest...), 0> {
  using Type = First;
};

template <class Function>
inline constexpr int kParameterCount = -1;
template <class... Parameters>
inline constexpr int kParameterCount<void (*)(Parameters...)> = sizeof...(Parameters);

template <class Function, int kIndex>
using Parameter = typename ParameterOf<Function, kIndex>::Type;

// What a parameter is before it, or any of its members, gets an argument.
template <class T>
__device__ __forceinline__ T blank() {
  if constexpr (requires { T{}; }) {
    return T{};
  } else {
    alignas(T) char zeros[sizeof(T)] = {};
    return *reinterpret_cast<T*>(zeros);
  }
}

// A member may be const.
template <class Place, class T>
__device__ __forceinline__ void assign(Place& place, T value) {
  *(T*)&place = value;
}

__device__ __forceinline__ int64_t value_at(const Arguments& arguments, int slot) {
  return arguments.values[slot];
}

// The address of a buffer, or for a parameter that is no pointer its one element.
template <class Parameter, class Declared, int kLast>
__device__ __forceinline__ Parameter array_at(const Arguments& arguments, int slot) {
  if constexpr (kReads<Parameter, Declared, kLast>) {
    return static_cast<Parameter>(arguments.data[slot]);
  } else {
    return *static_cast<const Parameter*>(arguments.data[slot]);
  }
}

template <class Parameter>
__device__ constexpr int digits() {
  if constexpr (__is_enum(Parameter)) {
    return digits<__underlying_type(Parameter)>();
  } else if constexpr (Integer<Parameter>) {
    return 8 * sizeof(Parameter) - (Parameter(-1) < 0);
  } else {
    return 63;
  }
}

// The handler can ask CUDA for the size of a variable, but not for the type of a parameter. So each
// integer gets an array with a byte for each binary digit of the parameters that take it.
template <class... Parameters>
__device__ constexpr int fewest_digits() {
  int fewest = 63;
  ((fewest = digits<Parameters>() < fewest ? digits<Parameters>() : fewest), ...);
  return fewest;
}

}  // namespace gpuops::user
