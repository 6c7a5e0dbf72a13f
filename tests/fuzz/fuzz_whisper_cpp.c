#include "engine/load/whisper_cpp.h"
#include "tests/support/weight_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_weight_file(whisper_cpp_read, data, size);
    return 0;
}
