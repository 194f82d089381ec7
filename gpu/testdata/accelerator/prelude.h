// The emulator's compiler takes this folder's prelude.h and ptx.sed in place of its own.
#include "../../../internal/backend/accel/runtime/prelude.h"
