import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.UUID;
import org.springframework.data.redis.core.script.RedisScript;

/** Bugs with locks that are written by hand over RedisTemplate. */
class TemplateLockTest extends SharedConnection {
    private static final String LOCK = "lock:coupon:9";
    private static final Duration LEASE = Duration.ofSeconds(30);
    private static final RedisScript<Long> DELETE_IF_OWNED = RedisScript.of(
            "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0", Long.class);

    private final String token = UUID.randomUUID().toString();

    private void unlock() {
        redis.execute(DELETE_IF_OWNED, List.of(LOCK), token);
    }

    @Bug(findings = "no-ttl")
    void theLeaseIsSetInASecondRequest(boolean fixed) {
        if (fixed) {
            assertTrue(redis.opsForValue().setIfAbsent(LOCK, token, LEASE));
        } else {
            assertTrue(redis.opsForValue().setIfAbsent(LOCK, token));
            redis.expire(LOCK, LEASE);
        }
        unlock();
    }

    @Bug(findings = "foreign-release")
    void aRefusedRequestDeletesTheLockInFinally(boolean fixed) {
        assertTrue(redis.opsForValue().setIfAbsent(LOCK, token, LEASE));

        boolean secondRequestLocked = redis.opsForValue().setIfAbsent(LOCK, UUID.randomUUID().toString(), LEASE);
        assertFalse(secondRequestLocked);
        if (secondRequestLocked || !fixed) {
            redis.delete(LOCK);
        }

        unlock();
    }

    /** A cache entry that is read after it has expired makes the same traffic, so this bug gets only a hint. */
    @Bug(hints = "expired-while-held")
    void secondsAreGivenAsMilliseconds(boolean fixed) {
        assertTrue(redis.opsForValue().setIfAbsent(LOCK, token, fixed ? LEASE : Duration.ofMillis(30)));
        Sandbox.work(1);
        if (token.equals(redis.opsForValue().get(LOCK))) {
            redis.delete(LOCK);
        }
    }
}
