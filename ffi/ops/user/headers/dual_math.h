// <math.h> for dual numbers. Each function is built on itself, so that duals nest.
#pragma once

#include "numeric/portable.h"
#include "ops/user/headers/builtins.h"
#include "ops/user/headers/dual.h"

// Gives a function its other spellings, such as sinf and std::sin.
#define GPUOPS_SPELLINGS(name)                     \
  template <class... Numbers>                      \
    requires gpuops::user::SomeDual<Numbers...>    \
  GPUOPS_KERNEL auto name##f(Numbers... numbers) { \
    return name(numbers...);                       \
  }                                                \
  namespace std {                                  \
  using ::name, ::name##f;                         \
  }

// The derivative is in terms of the argument `x` and the value `y`.
#define GPUOPS_SMOOTH(name, ...)                                                           \
  template <class S, int kSlopes>                                                          \
  GPUOPS_KERNEL gpuops::user::Dual<S, kSlopes> name(gpuops::user::Dual<S, kSlopes> dual) { \
    const S x = dual.value, y = name(x);                                                   \
    return chain(y, dual, __VA_ARGS__);                                                    \
  }                                                                                        \
  GPUOPS_SPELLINGS(name)

// The result is no dual number, since nothing is lost.
#define GPUOPS_FLAT(name)           \
  template <gpuops::user::IsDual D> \
  GPUOPS_KERNEL auto name(D dual) { \
    return name(real_of(dual));     \
  }                                 \
  GPUOPS_SPELLINGS(name)

#define GPUOPS_BINARY(name, ...) GPUOPS_OF_TWO(name, __VA_ARGS__) GPUOPS_SPELLINGS(name)

namespace gpuops::user {

inline constexpr double kPi = 3.14159265358979323846;
inline constexpr double kLn2 = 0.69314718055994530942;
inline constexpr double kLn10 = 2.30258509299404568402;
inline constexpr double kTwoOverRootPi = 1.12837916709551257390;

template <class S>
struct Turn {
  S sine;
  S cosine;
};

// Each needs the other. As a call with no effects, it runs once for a body that takes both.
#ifdef __CUDACC__
template <Plain S>
__device__ __noinline__ __attribute__((const)) Turn<S> turn(S angle) {
  Turn<S> own;
  sincos(angle, &own.sine, &own.cosine);
  return own;
}
#else
template <Plain S>
Turn<S> turn(S angle) {
  return {sin(angle), cos(angle)};
}
#endif

template <IsDual D>
GPUOPS_KERNEL Turn<D> turn(D angle) {
  const auto [sine, cosine] = turn(angle.value);
  return {chain(sine, angle, cosine), chain(cosine, angle, -sine)};
}

template <class S>
GPUOPS_KERNEL S digamma(S x);

}  // namespace gpuops::user

GPUOPS_FLAT(floor)
GPUOPS_FLAT(ceil)
GPUOPS_FLAT(trunc)
GPUOPS_FLAT(round)
GPUOPS_FLAT(rint)
GPUOPS_FLAT(nearbyint)
GPUOPS_FLAT(lround)
GPUOPS_FLAT(lrint)
GPUOPS_FLAT(isnan)
GPUOPS_FLAT(isinf)
GPUOPS_FLAT(isfinite)
GPUOPS_FLAT(signbit)

template <gpuops::user::IsDual D>
GPUOPS_KERNEL D sin(D angle) {
  return turn(angle).sine;
}
GPUOPS_SPELLINGS(sin)

template <gpuops::user::IsDual D>
GPUOPS_KERNEL D cos(D angle) {
  return turn(angle).cosine;
}
GPUOPS_SPELLINGS(cos)

template <class Angle, gpuops::user::IsDual D>
GPUOPS_KERNEL void sincos(Angle angle, D* sine, D* cosine) {
  const auto both = turn(D(angle));
  *sine = both.sine;
  *cosine = both.cosine;
}

template <class Angle, gpuops::user::IsDual D>
GPUOPS_KERNEL void sincosf(Angle angle, D* sine, D* cosine) {
  sincos(angle, sine, cosine);
}

GPUOPS_SMOOTH(fabs, x < 0 ? -1 : 1)
GPUOPS_SMOOTH(abs, x < 0 ? -1 : 1)
GPUOPS_SMOOTH(sqrt, 0.5f / y)
GPUOPS_SMOOTH(rsqrt, -0.5f * y / x)
GPUOPS_SMOOTH(cbrt, 1 / (3 * y * y))
GPUOPS_SMOOTH(exp, y)
GPUOPS_SMOOTH(exp2, y* S(gpuops::user::kLn2))
GPUOPS_SMOOTH(expm1, exp(x))
GPUOPS_SMOOTH(log, 1 / x)
GPUOPS_SMOOTH(log2, 1 / (x * S(gpuops::user::kLn2)))
GPUOPS_SMOOTH(log10, 1 / (x * S(gpuops::user::kLn10)))
GPUOPS_SMOOTH(log1p, 1 / (1 + x))
GPUOPS_SMOOTH(tan, 1 + y * y)
GPUOPS_SMOOTH(asin, rsqrt((1 - x) * (1 + x)))
GPUOPS_SMOOTH(acos, -rsqrt((1 - x) * (1 + x)))
GPUOPS_SMOOTH(atan, 1 / (1 + x * x))
GPUOPS_SMOOTH(sinh, (exp(x) + exp(-x)) / 2)
GPUOPS_SMOOTH(cosh, sinh(x))
GPUOPS_SMOOTH(tanh, (1 - y) * (1 + y))
GPUOPS_SMOOTH(asinh, rsqrt(x* x + 1))
GPUOPS_SMOOTH(acosh, rsqrt((x - 1) * (x + 1)))
GPUOPS_SMOOTH(atanh, 1 / ((1 - x) * (1 + x)))
GPUOPS_SMOOTH(erf, S(gpuops::user::kTwoOverRootPi) * exp(-x * x))
GPUOPS_SMOOTH(erfc, -S(gpuops::user::kTwoOverRootPi) * exp(-x * x))
GPUOPS_SMOOTH(lgamma, gpuops::user::digamma(x))
GPUOPS_SMOOTH(tgamma, y* gpuops::user::digamma(x))

GPUOPS_BINARY(pow, const auto x = a.value, y = b.value, power = pow(x, y);
              return chain(power, a, x == 0 && y == 0 ? x : y * pow(x, y - 1), b,
                           x == 0 ? x : power * log(x));)
GPUOPS_BINARY(hypot, const auto length = hypot(a.value, b.value);
              return chain(length, a, a.value / length, b, b.value / length);)
GPUOPS_BINARY(atan2, const auto length = hypot(a.value, b.value);
              return chain(atan2(a.value, b.value), a, b.value / length / length, b,
                           -a.value / length / length);)
GPUOPS_BINARY(fmod, const auto rest = fmod(a.value, b.value);
              return chain(rest, a, 1, b, -round((a.value - rest) / b.value));)
GPUOPS_BINARY(remainder, const auto rest = remainder(a.value, b.value);
              return chain(rest, a, 1, b, -round((a.value - rest) / b.value));)
GPUOPS_BINARY(copysign, return !signbit(a) == !signbit(b) ? a : -a;)
GPUOPS_BINARY(fdim, return a <= b ? D(0) : a - b;)
GPUOPS_BINARY(fmin, return b < a || a != a ? b : a;)
GPUOPS_BINARY(fmax, return b > a || a != a ? b : a;)
GPUOPS_OF_TWO(min, return fmin(a, b);)
GPUOPS_OF_TWO(max, return fmax(a, b);)

template <class A, class B, class C>
  requires gpuops::user::SomeDual<A, B, C>
GPUOPS_KERNEL auto fma(A a, B b, C c) {
  using D = decltype(a * b + c);
  D sum = D(a) * D(b) + D(c);
  sum.value = fma(D(a).value, D(b).value, D(c).value);
  return sum;
}
GPUOPS_SPELLINGS(fma)

template <gpuops::user::IsDual D>
GPUOPS_KERNEL D ldexp(D x, int exponent) {
  return chain(ldexp(x.value, exponent), x, ldexp(gpuops::user::RealOf<D>(1), exponent));
}
GPUOPS_SPELLINGS(ldexp)

// Reflects it to the right, shifts it past 12, and sums the asymptotic series there.
template <class S>
GPUOPS_KERNEL S gpuops::user::digamma(S x) {
  S sum = 0;
  if (x < 0) {
    sum = -S(kPi) / tan(S(kPi) * (x - round(x)));
    x = 1 - x;
  }
  for (; x < 12; x += 1) sum -= 1 / x;
  // Bernoulli's numbers, each over its index, from the twelfth down.
  const double terms[] = {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12};
  S series = 0;
  for (const double term : terms) series = (series + S(term)) / (x * x);
  return sum + log(x) - 0.5f / x - series;
}

// Left as they are, all limits of a class would be zero.
#ifdef GPUOPS_LIMITS_NAMESPACE
template <class S, int kSlopes>
class GPUOPS_LIMITS_NAMESPACE::numeric_limits<gpuops::user::Dual<S, kSlopes>>
    : public numeric_limits<gpuops::user::RealOf<S>> {};
#endif
