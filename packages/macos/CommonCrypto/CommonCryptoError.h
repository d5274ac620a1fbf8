/* What mimalloc needs of this header of Apple's, which Zig does not carry. */
enum { kCCSuccess = 0 };
