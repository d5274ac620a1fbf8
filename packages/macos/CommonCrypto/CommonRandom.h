/* What mimalloc needs of this header of Apple's, which Zig does not carry. The function is in libSystem. */
#include <stddef.h>
#include <stdint.h>

int32_t CCRandomGenerateBytes(void *bytes, size_t count);
