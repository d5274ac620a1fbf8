import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.provider.redis.spring.RedisLockProvider;
import org.junit.jupiter.api.Test;

/** ShedLock's Redis provider. */
class ShedLockTest extends Support {
    private final String key = "job-lock:default:" + name;

    private Optional<SimpleLock> lock(long atMostMs, long atLeastMs) {
        return new RedisLockProvider(Driver.CONNECTIONS).lock(
                new LockConfiguration(Instant.now(), name, Duration.ofMillis(atMostMs), Duration.ofMillis(atLeastMs)));
    }

    @Test
    void aHeldLockKeepsOthersOutUntilItIsReleased() {
        SimpleLock held = lock(LONG_MS, 0).orElseThrow();
        assertFalse(lock(LONG_MS, 0).isPresent());
        held.unlock();
        assertTrue(lock(LONG_MS, 0).isPresent());
    }

    @Test
    void aLockCanBeExtended() {
        assertTrue(lock(PATIENCE_MS, 0).orElseThrow().extend(Duration.ofMillis(LONG_MS), Duration.ZERO).isPresent());
        assertTrue(Driver.REDIS.getExpire(key, MILLISECONDS) > PATIENCE_MS);
    }

    @Test
    void aReleasedLockStaysForItsLeastTime() {
        lock(LONG_MS, LONG_MS / 2).orElseThrow().unlock();
        assertFalse(lock(LONG_MS, 0).isPresent());
        assertTrue(Driver.REDIS.getExpire(key, MILLISECONDS) <= LONG_MS / 2);
    }

    @Test
    void anAbandonedLockExpires() throws Exception {
        // This check also opens the connection. ShedLock counts a lease from before it connects, and fails if a
        // slow connect has used the lease up.
        assertFalse(Driver.REDIS.hasKey(key));
        long start = System.nanoTime();
        assertTrue(lock(3_000, 0).isPresent());
        eventually("the lock is free", () -> lock(LONG_MS, 0).isPresent());
        assertTookAtLeast(3_000, start);
    }
}
