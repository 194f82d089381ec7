#pragma once

#include <stdlib.h>

#include <fstream>
#include <string>

namespace emulator {

// note appends a line to the file $EMULATOR_LOG, if that is set.
inline void note(const std::string& line) {
  if (const char* log = getenv("EMULATOR_LOG")) std::ofstream(log, std::ios::app) << line + "\n";
}

}  // namespace emulator
