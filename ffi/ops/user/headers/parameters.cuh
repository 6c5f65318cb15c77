// Holds the parameters of a user's own CUDA kernel against what the signature will pass.
#pragma once

#include <cstdint>

#include "ops/user/headers/arguments.h"

namespace gpuops::user {

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class T>
concept Integer = !__is_class(T) && !__is_enum(T) && !kSame<T, bool> && requires(T t) { t % 2; };
template <class T>
concept Real = kSame<T, float> || kSame<T, double>;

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

template <class Parameter, class Declared>
inline constexpr bool kWrites = false;
template <class Used, class Declared>
inline constexpr bool kWrites<Used*, Declared> = is_alike<Used, Declared>();
template <class Used, class Declared>
inline constexpr bool kWrites<const Used*, Declared> = false;

template <class Parameter, class Declared>
inline constexpr bool kReads = kWrites<Parameter, Declared>;
template <class Used, class Declared>
inline constexpr bool kReads<const Used*, Declared> = is_alike<Used, Declared>();

template <class Function, int kIndex>
struct ParameterOf {
  using Type = struct Missing*;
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

// The address of a buffer, or for a parameter that is no pointer its one element.
template <class Parameter, class Declared>
__device__ __forceinline__ Parameter as_parameter(void* data) {
  if constexpr (kReads<Parameter, Declared>) {
    return static_cast<Parameter>(data);
  } else {
    return *static_cast<const Parameter*>(data);
  }
}

// The handler can ask CUDA for the size of a variable, but not for the type of a parameter. So each
// integer parameter gets an array with a byte for each of its binary digits.
template <class Parameter>
__device__ constexpr int digits() {
  if constexpr (Integer<Parameter>) {
    return 8 * sizeof(Parameter) - (Parameter(-1) < 0);
  } else {
    return 63;
  }
}

}  // namespace gpuops::user
