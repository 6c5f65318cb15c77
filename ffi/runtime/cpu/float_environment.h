#pragma once

#include <cfenv>

namespace gpuops::cpu {

// XLA's threads flush subnormals to zero. This restores IEEE arithmetic while it is in scope.
class ExactFloats {
 public:
  ExactFloats() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~ExactFloats() { std::fesetenv(&saved_); }

  ExactFloats(const ExactFloats&) = delete;
  ExactFloats& operator=(const ExactFloats&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace gpuops::cpu
