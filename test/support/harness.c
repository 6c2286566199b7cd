// Runs a compiled function on inputs in files, and prints its least time, its peak heap, and the
// bytes of its results. native.py appends `run_once`, which knows the function's signature.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// `layout` holds the offset, the sizes and the strides.
#define MEMREF(rank) struct { void *allocated; char *data; int64_t layout[1 + 2 * rank]; }

typedef struct Block { struct Block *previous, *next; int64_t bytes, padding; } Block;

static Block blocks = {&blocks, &blocks};
static int64_t live, peak, kept;
static double began, fastest = 1e300;
static const char *folder;

static void fail(const char *what) { perror(what); exit(1); }

void *_mlir_memref_to_llvm_alloc(size_t bytes) {
  Block *block = malloc(sizeof(Block) + bytes);
  if (!block) fail("malloc");
  *block = (Block){&blocks, blocks.next, bytes};
  blocks.next = blocks.next->previous = block;
  if ((live += bytes) > peak) peak = live;
  return block + 1;
}

void _mlir_memref_to_llvm_free(void *memory) {
  if (!memory) return;
  Block *block = (Block *)memory - 1;
  block->previous->next = block->next;
  block->next->previous = block->previous;
  live -= block->bytes;
  free(block);
}

static void copy(char *to, const int64_t *to_strides, const char *from, const int64_t *from_strides,
                 const int64_t *sizes, int64_t rank, int64_t width) {
  if (rank == 0 || (rank == 1 && *to_strides == 1 && *from_strides == 1)) {
    memcpy(to, from, rank ? *sizes * width : width);
    return;
  }
  for (int64_t i = 0; i < *sizes; i++)
    copy(to + i * *to_strides * width, to_strides + 1, from + i * *from_strides * width,
         from_strides + 1, sizes + 1, rank - 1, width);
}

// MLIR calls this for a strided copy.
typedef struct { int64_t rank; MEMREF(32) *memref; } Unranked;
void memrefCopy(int64_t width, Unranked *source, Unranked *target) {
  int64_t rank = source->rank, *from = source->memref->layout, *to = target->memref->layout;
  copy(target->memref->data + to[0] * width, to + 1 + rank,
       source->memref->data + from[0] * width, from + 1 + rank, from + 1, rank, width);
}

// LLVM calls these to round to bf16, and libgcc has them only from version 13.
__bf16 __truncsfbf2(float number) {
  union { float number; uint32_t bits; } wide = {number};
  uint32_t nearest_even = wide.bits + 0x7fff + (wide.bits >> 16 & 1);
  union { uint16_t bits; __bf16 number; } narrow = {
      (number != number ? wide.bits | 0x400000 : nearest_even) >> 16};
  return narrow.number;
}

// Through the f32 neighbour whose last bit is odd, so that it rounds only once.
__bf16 __truncdfbf2(double number) {
  union { float number; uint32_t bits; } near = {number};
  if (near.number != number && number == number)
    near.bits = (near.bits - (number < 0 ? near.number < number : near.number > number)) | 1;
  return __truncsfbf2(near.number);
}

static FILE *open_file(const char *name, int position, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s%d", folder, name, position);
  FILE *file = fopen(path, mode);
  if (!file) fail(path);
  return file;
}

// Anew for each run, since the function may write to its arguments.
static void *load(int position, size_t bytes) {
  FILE *file = open_file("in", position, "rb");
  void *data = aligned_alloc(64, bytes / 64 * 64 + 64);
  if (!data || fread(data, 1, bytes, file) != bytes) fail("input");
  fclose(file);
  return data;
}

// The sizes, then the elements.
static void save(int position, void *data, int64_t *layout, int64_t rank, int64_t width) {
  int64_t strides[33], count = 1;
  for (int64_t axis = rank - 1; axis >= 0; axis--) strides[axis] = count, count *= layout[1 + axis];
  char *dense = malloc(count * width + 1);
  if (!dense) fail("malloc");
  if (count) copy(dense, strides, (char *)data + *layout * width, layout + 1 + rank, layout + 1, rank, width);
  FILE *file = open_file("out", position, "wb");
  fwrite(layout + 1, 8, rank, file);
  fwrite(dense, width, count, file);
  if (fclose(file)) fail("output");
  free(dense);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void start(void) { began = now(); }

static void stop(void) {
  double seconds = now() - began;
  if (seconds < fastest) fastest = seconds;
  kept = live;
}

static void run_once(void);

int main(int count, char **arguments) {
  // A failed assertion prints its message, then aborts.
  setvbuf(stdout, NULL, _IONBF, 0);
  folder = arguments[1];
  for (int runs = atoi(arguments[2]); runs > 0; runs--) {
    run_once();
    while (blocks.next != &blocks) _mlir_memref_to_llvm_free(blocks.next + 1);
  }
  printf("\n%.9f %lld %lld\n", fastest, (long long)peak, (long long)kept);
}

