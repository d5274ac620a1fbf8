//! Runs a loop with the processor's wide vector instructions, which a portable build must detect at run time.

#![allow(unsafe_code)]

/// Runs `work`, compiled for AVX2 if the processor supports it. Only code that is inlined into `work` gets
/// faster, so mark the closure and the functions that it calls `#[inline(always)]`.
#[inline]
pub(super) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: The processor has both features that the function is compiled for.
        return unsafe { with_avx2(work) };
    }
    work()
}
