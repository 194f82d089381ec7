// A stand-in for libnvrtc whose machine code is a shared library for the host.
// It finds prelude.h and ptx.sed in the folder $EMULATOR_SOURCE.
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <string>

struct _nvrtcProgram {
  std::string folder, log, module;

  void save(const char* name, const char* text) {
    FILE* file = fopen((folder + "/" + name).c_str(), "w");
    fputs(text, file);
    fclose(file);
  }

  // run appends a command's output, and reports whether it succeeded.
  bool run(const std::string& command, std::string& output) {
    FILE* pipe = popen(("cd '" + folder + "' && (" + command + ") 2>&1").c_str(), "r");
    for (int c; (c = getc(pipe)) != EOF;) output += char(c);
    return pclose(pipe) == 0;
  }
};

// Code that counts its traffic comes from another version, so that the cache keeps the two apart.
static bool counts_traffic() { return getenv("EMULATE_traffic"); }

nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 0, *minor = counts_traffic(), NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult) { return "NVRTC_ERROR_COMPILATION"; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return *count = 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int* all) { return *all = 90, NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* p, const char* source, const char*, int count, const char* const* headers, const char* const* names) {
  std::string folder = std::string(getenv("EMULATOR_WORK")) + "/XXXXXX";
  *p = new _nvrtcProgram{mkdtemp(folder.data())};
  (*p)->save("stage.cc", source);
  for (int i = 0; i < count; i++) (*p)->save(names[i], headers[i]);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram p, int, const char* const*) {
  const std::string hooks = counts_traffic() ? " -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0" : "";
  // A GPU faults on a misaligned access, which the host would forgive.
  bool built = p->run(R"(sed -E -i -f "$EMULATOR_SOURCE/ptx.sed" * &&
      c++ -std=c++17 -w -ffp-contract=off -fno-strict-aliasing -fsanitize=alignment -fno-sanitize-recover \
          -shared -fPIC -include "$EMULATOR_SOURCE/prelude.h" stage.cc -o module)" + hooks, p->log);
  return built && p->run("cat module", p->module) ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* p) { return delete *p, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t* size) { return *size = p->log.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* to) { return strcpy(to, p->log.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t* size) { return *size = p->module.size(), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* to) { return p->module.copy(to, p->module.size()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
