#include "ops/resample/prefilter.h"
#include "ops/resample/sample.h"
#include "ops/resample/spread.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

void add_to(Registry& registry) {
  registry.add_op<Sample>("map_coordinates");
  registry.add_op<SampleTexture>("map_coordinates_texture");
  registry.add_op<Spread>("spread_samples");
  registry.add_op<Prefilter>("spline_prefilter");
  registry.add_choices("mode", kModes);
  registry.constants["longest_image_side"] = Points::kLongestSide;
  registry.constants["prefilter_reach_per_byte"] = int64_t{Prefilter::kReachPerByte};
  registry.constants["tallest_texture"] = SampleTexture::kTallest;
  registry.constants["widest_texture"] = SampleTexture::kWidest;
  registry.constants["texture_alignment"] = SampleTexture::kAlignment;
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
