// Dual numbers: a value, and its slopes along some directions. They nest, for higher derivatives.
//
// One converts to no float, so a body that would drop a slope does not compile.
#pragma once

#include <cstdint>

#include "numeric/portable.h"

namespace gpuops::user {

template <class S, int kSlopes>
struct Dual;

template <class T>
struct DualTraits {
  static constexpr bool kIsDual = false;
  static constexpr bool kIsNumber = !__is_class(T) && requires(T t) { t * 1.0f; };
  using Real = T;
  template <class Other>
  using With = Other;
};

template <class S, int kSlopes>
struct DualTraits<Dual<S, kSlopes>> {
  static constexpr bool kIsDual = true;
  static constexpr bool kIsNumber = true;
  using Real = typename DualTraits<S>::Real;
  template <class Other>
  using With = Dual<typename DualTraits<S>::template With<Other>, kSlopes>;
};

template <class T>
using RealOf = typename DualTraits<T>::Real;

template <class T>
concept IsDual = DualTraits<T>::kIsDual;
template <class T>
concept Plain = DualTraits<T>::kIsNumber && !IsDual<T>;
template <class... T>
concept SomeDual = (DualTraits<T>::kIsNumber && ...) && (IsDual<T> || ...);

// The value with no slopes at all.
template <class T>
GPUOPS_KERNEL constexpr RealOf<T> real_of(const T& number) {
  if constexpr (IsDual<T>) {
    return real_of(number.value);
  } else {
    return number;
  }
}

template <class S, int kSlopes>
struct Dual {
  using Real = RealOf<S>;

  S value = 0;
  S slopes[kSlopes];
  // A bit for each direction on which it depends at all. Along the others, not even an infinite
  // factor makes a slope. There it is -0, which compilers drop from a sum.
  uint32_t moves = 0;

  GPUOPS_KERNEL constexpr Dual() {
    for (S& slope : slopes) slope = -0.0f;
  }
  template <Plain Number>
  GPUOPS_KERNEL constexpr Dual(Number constant) : Dual() {
    value = constant;
  }
  GPUOPS_KERNEL constexpr Dual(const S& constant)
    requires IsDual<S>
      : Dual() {
    value = constant;
  }
  // Were both ways implicit, `c ? x : 0.1 * x` would be ambiguous.
  template <class Other>
    requires(sizeof(RealOf<Other>) != sizeof(Real))
  GPUOPS_KERNEL constexpr explicit(sizeof(RealOf<Other>) < sizeof(Real))
      Dual(const Dual<Other, kSlopes>& other)
      : value(S(other.value)), moves(other.moves) {
    for (int i = 0; i < kSlopes; ++i) slopes[i] = S(other.slopes[i]);
  }
  template <class Other>
    requires SomeDual<Dual, Other>
  GPUOPS_KERNEL constexpr Dual& operator=(const Other& other) {
    return *this = Dual(other);
  }

  // An integer has no slope to lose.
  template <Plain Integer>
    requires requires(Integer i) { i % 2; }
  GPUOPS_KERNEL constexpr explicit operator Integer() const {
    return static_cast<Integer>(real_of(value));
  }

  GPUOPS_KERNEL constexpr S slope_times(int i, const S& factor) const {
    return moves >> i & 1 ? slopes[i] * factor : S(-0.0f);
  }
};

// The type of an expression in both, by C++'s rules for their values.
template <class A, class B>
struct Promotion {
  using Type = typename DualTraits<A>::template With<decltype(RealOf<A>() + RealOf<B>())>;
};
template <Plain A, class B>
struct Promotion<A, B> : Promotion<B, A> {};
template <class A, class B>
using Promoted = typename Promotion<A, B>::Type;

// The chain rule: a function's value, and each argument with the partial derivative in it.
template <class S, int kSlopes, class Value, class Partial>
GPUOPS_KERNEL constexpr auto chain(const Value& value, const Dual<S, kSlopes>& x, Partial by_x) {
  Dual<S, kSlopes> y{S(value)};
  y.moves = x.moves;
  for (int i = 0; i < kSlopes; ++i) y.slopes[i] = x.slope_times(i, S(by_x));
  return y;
}

template <class S, int kSlopes, class Value, class A, class B>
GPUOPS_KERNEL constexpr auto chain(const Value& value, const Dual<S, kSlopes>& a, A by_a,
                                   const Dual<S, kSlopes>& b, B by_b) {
  Dual<S, kSlopes> y = chain(value, a, by_a);
  y.moves |= b.moves;
  for (int i = 0; i < kSlopes; ++i) y.slopes[i] = y.slopes[i] + b.slope_times(i, S(by_b));
  return y;
}

// Starts the definition of a function of `a` and `b`, which are promoted to one dual type.
#define GPUOPS_OF_TWO(name, ...)                                                 \
  template <class A, class B>                                                    \
    requires gpuops::user::SomeDual<A, B>                                        \
  GPUOPS_KERNEL constexpr gpuops::user::Promoted<A, B> name(A first, B second) { \
    using D = gpuops::user::Promoted<A, B>;                                      \
    const D a(first), b(second);                                                 \
    __VA_ARGS__                                                                  \
  }

template <IsDual D>
GPUOPS_KERNEL constexpr D operator+(const D& x) {
  return x;
}

template <IsDual D>
GPUOPS_KERNEL constexpr D operator-(const D& x) {
  return chain(-x.value, x, -1);
}

template <class S, int kSlopes>
GPUOPS_KERNEL constexpr auto added(Dual<S, kSlopes> a, const Dual<S, kSlopes>& b) {
  a.value = a.value + b.value;
  a.moves |= b.moves;
  for (int i = 0; i < kSlopes; ++i) a.slopes[i] = a.slopes[i] + b.slopes[i];
  return a;
}

GPUOPS_OF_TWO(operator+, return added(a, b);)
GPUOPS_OF_TWO(operator-, return added(a, -b);)
GPUOPS_OF_TWO(operator*, return chain(a.value * b.value, a, b.value, b, a.value);)
GPUOPS_OF_TWO(operator/, const auto quotient = a.value / b.value, inverse = 1 / b.value;
              return chain(quotient, a, inverse, b, -quotient* inverse);)

#define GPUOPS_ASSIGNMENT(sign)                                      \
  template <IsDual D, class B>                                       \
    requires SomeDual<D, B>                                          \
  GPUOPS_KERNEL constexpr D& operator sign## = (D & a, const B& b) { \
    return a = a sign b;                                             \
  }
GPUOPS_ASSIGNMENT(+)
GPUOPS_ASSIGNMENT(-)
GPUOPS_ASSIGNMENT(*)
GPUOPS_ASSIGNMENT(/)

#define GPUOPS_STEP(twice, sign)                        \
  template <IsDual D>                                   \
  GPUOPS_KERNEL constexpr D& operator twice(D& x) {     \
    return x = x sign 1;                                \
  }                                                     \
  template <IsDual D>                                   \
  GPUOPS_KERNEL constexpr D operator twice(D& x, int) { \
    const D before = x;                                 \
    twice x;                                            \
    return before;                                      \
  }
GPUOPS_STEP(++, +)
GPUOPS_STEP(--, -)

#define GPUOPS_COMPARISON(sign)                                        \
  template <class A, class B>                                          \
    requires SomeDual<A, B>                                            \
  GPUOPS_KERNEL constexpr bool operator sign(const A& a, const B& b) { \
    return real_of(a) sign real_of(b);                                 \
  }
GPUOPS_COMPARISON(==)
GPUOPS_COMPARISON(!=)
GPUOPS_COMPARISON(<)
GPUOPS_COMPARISON(<=)
GPUOPS_COMPARISON(>)
GPUOPS_COMPARISON(>=)

// The steps of a derivative (jax_gpuops/_kernels/bodies.py), each on an array of kSize.

template <int kSize, class S, class Tangents>
GPUOPS_KERNEL void seed_tangents(Dual<S, 1>* inputs, Tangents tangents) {
  for (int i = 0; i < kSize; ++i) {
    inputs[i].slopes[0] = tangents[i];
    inputs[i].moves = 1;
  }
}

template <int kSize, class S, class Tangents>
GPUOPS_KERNEL void put_pushed(const Dual<S, 1>* outputs, Tangents tangents) {
  for (int i = 0; i < kSize; ++i) tangents[i] = outputs[i].moves ? outputs[i].slopes[0] : S(0);
}

// The array's elements have the directions from `first` on, which may lie outside of this pass.
template <int kSize, class S, int kSlopes>
GPUOPS_KERNEL void seed_inputs(Dual<S, kSlopes>* inputs, int first) {
  for (int i = 0; i < kSize; ++i) {
    for (int slope = 0; slope < kSlopes; ++slope) {
      if (slope != first + i) continue;
      inputs[i].slopes[slope] = 1;
      inputs[i].moves = 1u << slope;
    }
  }
}

template <int kSize, class S, int kSlopes, class Cotangents>
GPUOPS_KERNEL void add_pulled(const Dual<S, kSlopes>* outputs, Cotangents cotangents, S* sums) {
  for (int i = 0; i < kSize; ++i) {
    for (int slope = 0; slope < kSlopes; ++slope) {
      sums[slope] = sums[slope] + outputs[i].slope_times(slope, S(cotangents[i]));
    }
  }
}

template <int kSize, class S, int kSlopes, class Cotangents>
GPUOPS_KERNEL void put_pulled(const S (&sums)[kSlopes], int first, Cotangents cotangents) {
  for (int slope = 0; slope < kSlopes; ++slope) {
    if (slope >= first && slope < first + kSize) cotangents[slope - first] = sums[slope];
  }
}

}  // namespace gpuops::user
