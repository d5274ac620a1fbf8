//! Classifies a key by its name: whether it is a *helper key*, which a lock library keeps beside a lock for
//! bookkeeping, and whether the name contains a word such as `lock`.

/// The prefixes of the helper keys of Redisson and of leasehold's own client. The lock's name follows the
/// prefix, with a hash tag.
const HELPER_PREFIXES: [&[u8]; 6] = [
    b"redisson_unlock_latch:",
    b"redisson_lock_token:",
    b"redisson_lock_queue:",
    b"redisson_lock_timeout:",
    b"leasehold_owner:",
    b"leasehold_request:",
];

/// Whether the key is a helper key. Such a key is never a lock, regardless of the command that created it.
pub(crate) fn is_helper_key(key: &[u8]) -> bool {
    // A helper key that is named after another key has that key's name as a hash tag, so it contains a `{`.
    let is_named_after_other_key = || {
        HELPER_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
            || is_reader_lease_key(key)
            // This key holds the batch size of Redisson's id generator.
            || key.ends_with(b":allocation")
    };
    // Redisson uses this prefix, with two underscores, for its own internal keys.
    key.starts_with(b"redisson__")
        // sidekiq-unique-jobs keeps a key for each queued job, and removes it with a background task. The key
        // has no TTL, so it would be mistaken for a lock with no lease.
        || key.starts_with(b"uniquejobs:")
        || (key.contains(&b'{') && is_named_after_other_key())
}

/// Whether the key is a helper key that must last as long as its lock, since its TTL is part of the lease.
pub(crate) fn is_lease_helper_key(key: &[u8]) -> bool {
    (key.starts_with(b"leasehold_owner:") || is_reader_lease_key(key)) && key.contains(&b'{')
}

/// Whether the key has the form of one reader's lease on a read-write lock, as
/// `{lock}:owner:rwlock_timeout:1` does.
fn is_reader_lease_key(key: &[u8]) -> bool {
    key.iter()
        .rposition(|byte| !byte.is_ascii_digit())
        .is_some_and(|at| key[..=at].ends_with(crate::layout::READER_LEASE_INFIX))
}

/// Whether the name has the word `lock` or `mutex`, as `order_lock:7` and `orderLock` do and `block` does
/// not.
pub(crate) fn has_lock_word(key: &[u8]) -> bool {
    let are_in_same_word = |left: &u8, right: &u8| {
        left.is_ascii_alphabetic()
            && right.is_ascii_alphabetic()
            && !(left.is_ascii_lowercase() && right.is_ascii_uppercase())
    };
    key.chunk_by(are_in_same_word)
        .any(|word| ["lock", "locks", "mutex"].iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helper_keys_are_recognised_only_by_their_exact_name_formats() {
        for helper in ["redisson_unlock_latch:{a}:0f", "{a}:owner:1:rwlock_timeout:12", "{ids}:allocation"] {
            assert!(is_helper_key(helper.as_bytes()), "{helper}");
        }
        for user_key in ["redisson_lock:order:1", "redisson_lock:{order}", "leasehold_job", "seat:allocation"]
        {
            assert!(!is_helper_key(user_key.as_bytes()), "{user_key}");
        }
    }

    #[test]
    fn lock_and_mutex_count_only_as_whole_words() {
        for (key, expected) in
            [("LOCK:a", true), ("orderLock7", true), ("a.mutex", true), ("block:clock", false)]
        {
            assert_eq!(has_lock_word(key.as_bytes()), expected, "{key}");
        }
    }
}
