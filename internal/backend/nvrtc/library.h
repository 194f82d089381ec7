// NVRTC's entry points, found with dlsym. Go cannot call a C function pointer, hence the wrappers.
#pragma once

#include <dlfcn.h>
#include <nvrtc.h>
#include <stdlib.h>

// An output is read in two calls: its size, then its bytes.
typedef struct {
  __typeof__(&nvrtcGetPTXSize) size;
  __typeof__(&nvrtcGetPTX) copy;
} output;

typedef struct {
  __typeof__(&nvrtcVersion) version;
  __typeof__(&nvrtcGetErrorString) describe;
  __typeof__(&nvrtcGetNumSupportedArchs) count_architectures;
  __typeof__(&nvrtcGetSupportedArchs) architectures;
  __typeof__(&nvrtcCreateProgram) create;
  __typeof__(&nvrtcCompileProgram) compile;
  __typeof__(&nvrtcDestroyProgram) destroy;
  __typeof__(&nvrtcAddNameExpression) add_name;
  __typeof__(&nvrtcGetLoweredName) lowered_name;
  output log, cubin, ptx;
} library;

// load returns null, or why it failed, which is valid only on this thread.
static inline const char* load(library* l, const char* path) {
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#define FIND(field, name) (l->field = dlsym(handle, #name))
  int found = handle && FIND(version, nvrtcVersion) && FIND(describe, nvrtcGetErrorString) &&
              FIND(count_architectures, nvrtcGetNumSupportedArchs) && FIND(architectures, nvrtcGetSupportedArchs) &&
              FIND(create, nvrtcCreateProgram) && FIND(compile, nvrtcCompileProgram) &&
              FIND(destroy, nvrtcDestroyProgram) && FIND(log.size, nvrtcGetProgramLogSize) &&
              FIND(log.copy, nvrtcGetProgramLog) && FIND(cubin.size, nvrtcGetCUBINSize) &&
              FIND(cubin.copy, nvrtcGetCUBIN) && FIND(ptx.size, nvrtcGetPTXSize) && FIND(ptx.copy, nvrtcGetPTX);
  if (found && FIND(add_name, nvrtcAddNameExpression)) FIND(lowered_name, nvrtcGetLoweredName);  // pipelines need neither
#undef FIND
  return found ? NULL : dlerror();
}

static inline nvrtcResult version(library* l, int* major, int* minor) { return l->version(major, minor); }
static inline const char* describe(library* l, nvrtcResult result) { return l->describe(result); }
static inline nvrtcResult count_architectures(library* l, int* count) { return l->count_architectures(count); }
static inline nvrtcResult architectures(library* l, int* all) { return l->architectures(all); }

static inline nvrtcResult create(library* l, nvrtcProgram* p, const char* source, const char* name, int count,
                                 const char* const* headers, const char* const* names) {
  return l->create(p, source, name, count, headers, names);
}
static inline nvrtcResult compile(library* l, nvrtcProgram p, int count, const char* const* options) {
  return l->compile(p, count, options);
}
static inline nvrtcResult add_name(library* l, nvrtcProgram p, const char* name) {
  return l->lowered_name ? l->add_name(p, name) : NVRTC_ERROR_INTERNAL_ERROR;
}
static inline nvrtcResult lowered_name(library* l, nvrtcProgram p, const char* name, const char** symbol) {
  return l->lowered_name(p, name, symbol);
}
static inline void destroy(library* l, nvrtcProgram* p) { l->destroy(p); }

static inline nvrtcResult output_size(output o, nvrtcProgram p, size_t* size) { return o.size(p, size); }
static inline nvrtcResult output_copy(output o, nvrtcProgram p, char* to) { return o.copy(p, to); }
