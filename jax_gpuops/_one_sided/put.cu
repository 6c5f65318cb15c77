// The PE and the offset may be traced, so only the GPU knows them.
#include <nvshmem.h>
#include <nvshmemx.h>

// Each block has a `part` of the stage, and sends so many bytes at a time.
template <class T>
__global__ void put(T* target, unsigned char* stage, int64_t* fault, const T* x, int64_t pe,
                    int64_t offset, int64_t last_offset, int64_t row, int64_t bytes, int64_t part) {
  const bool has_pe = pe >= 0 && pe < nvshmem_n_pes();
  if (!has_pe || offset < 0 || offset > last_offset) {
    if (blockIdx.x != 0 || threadIdx.x != 0) return;
    // As ffi/runtime/cuda/nvshmem.cc reads it, on the host.
    fault[1] = has_pe ? offset : pe;
    fault[2] = has_pe ? last_offset : nvshmem_n_pes() - 1;
    __threadfence_system();
    fault[0] = has_pe ? 2 : 1;
    return;
  }
  // A network card can read only the symmetric heap, and XLA's arrays are not in it.
  const bool stages = nvshmem_ptr(target, pe) == nullptr;
  stage += blockIdx.x * part;
  for (int64_t done = blockIdx.x * part; done < bytes; done += gridDim.x * part) {
    const int64_t size = min(part, bytes - done);
    const void* source = reinterpret_cast<const char*>(x) + done;
    if (stages) nvshmemx_putmem_block(stage, source, size, nvshmem_my_pe());
    nvshmemx_putmem_block(reinterpret_cast<char*>(target + offset * row) + done,
                          stages ? stage : source, size, pe);
  }
}
