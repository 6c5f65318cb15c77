#include "ops/label/label.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "ops/label/borders.h"
#include "runtime/cpu/answer_each.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::label {
namespace {

template <class Visit>
void for_each_word(const ThreadPool& pool, int64_t words, Visit visit) {
  cpu::parallel_for(pool, words, cpu::kTaskBytes / kWordBits, [&](int64_t begin, int64_t end) {
    cpu::vectorized([&] {
      for (int64_t word = begin; word < end; ++word) visit(word);
    });
  });
}

std::array<uint32_t, kWordBits / 4> read_word(const uint8_t* pixels) {
  std::array<uint32_t, kWordBits / 4> bytes;
  std::memcpy(bytes.data(), pixels, kWordBits);
  return bytes;
}

template <class Id>
void label_objects(const Stretches<Id>& stretches, const ThreadPool& pool) {
  const Label& op = stretches.op;
  const Forest<Id> forest = stretches.forest;
  for_each_word(pool, stretches.words, [&](int64_t word) {
    stretches.starts[word].bits = stretches.pack(word, read_word);
  });
  Id count = 0;
  cpu::vectorized([&] {
    for (int64_t word = 0; word < stretches.words; ++word) {
      stretches.starts[word].before = count;
      count += count_bits(stretches.starts[word].bits);
    }
  });
  std::iota(forest.parents, forest.parents + count, Id{0});
  for_each_word(pool, stretches.words, [&](int64_t word) { stretches.join(word); });

  for (Id node = 0, objects = 0; node < count; ++node) {
    const Id parent = forest.parents[node];
    forest.set_number(node, parent == node ? objects : forest.number(parent));
    objects += parent == node;
  }
  op.labels.with_elements([&]<class Index>(Index* labels) {
    for_each_word(pool, stretches.words, [&](int64_t word) {
      Index own[kWordBits];
      const int64_t first = word * kWordBits;
      stretches.paint(first, own);
      std::copy_n(own, std::min<int64_t>(kWordBits, op.pixels - first), labels + first);
    });
  });
  cpu::answer_each(stretches, op.images, pool);
}

}  // namespace

void Label::run(const ThreadPool& pool) const {
  with_stretches([&](const auto& stretches) { label_objects(stretches, pool); });
}

void ConnectLabels::run(const ThreadPool& pool) const {
  with_steps([&](const auto& step, int64_t count) { cpu::answer_each(step, count, pool); });
}

void Relabel::run(const ThreadPool& pool) const {
  with_steps([&](const auto& step, int64_t count) { cpu::answer_each(step, count, pool); });
}

}  // namespace gpuops::label
