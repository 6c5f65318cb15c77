#pragma once

#include <array>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

namespace gpuops::cpu {

// Sorts by the lowest `key_bytes` of each key, and keeps ties in order. `spare` is scratch.
template <class Key, class Value>
void radix_sort(std::vector<std::pair<Key, Value>>& entries,
                std::vector<std::pair<Key, Value>>& spare, int key_bytes) {
  spare.resize(entries.size());
  for (int shift = 0; shift < 8 * key_bytes && !entries.empty(); shift += 8) {
    const auto digit = [shift](const auto& entry) { return entry.first >> shift & 255; };
    std::array<size_t, 256> starts{};
    for (const auto& entry : entries) ++starts[digit(entry)];
    if (starts[digit(entries[0])] == entries.size()) continue;
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), size_t{0});
    std::pair<Key, Value>* to = spare.data();
    for (const auto& entry : entries) to[starts[digit(entry)]++] = entry;
    entries.swap(spare);
  }
}

}  // namespace gpuops::cpu
