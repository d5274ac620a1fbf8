import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ConcurrentModificationException;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.EnumSource;
import org.springframework.integration.redis.util.RedisLockRegistry;
import org.springframework.integration.redis.util.RedisLockRegistry.RedisLockType;

/**
 * Spring Integration's RedisLockRegistry, spinning and with pub/sub. Two registries stand for two processes.
 *
 * <p>Each registry has connections of its own. Jedis's pool has only eight, and a registry's subscriber keeps
 * one of them. When the subscriber stops, it can also return that connection to the pool with replies unread.
 */
@ParameterizedClass
@EnumSource(RedisLockType.class)
class LockRegistryTest extends Support {
    private static final String LOCK = "job";

    private final RedisLockRegistry mine = new RedisLockRegistry(Driver.connect(), name);
    private final RedisLockRegistry theirs = new RedisLockRegistry(Driver.connect(), name);
    private final String key = name + ":" + LOCK;

    LockRegistryTest(RedisLockType type) {
        mine.setRedisLockType(type);
        theirs.setRedisLockType(type);
    }

    @Test
    void aHeldLockKeepsOthersOutUntilItIsReleased() {
        assertTrue(mine.obtain(LOCK).tryLock());
        assertFalse(theirs.obtain(LOCK).tryLock());
        mine.obtain(LOCK).unlock();
        assertFalse(Driver.REDIS.hasKey(key));
        assertTrue(theirs.obtain(LOCK).tryLock());
    }

    @Test
    void aReleaseLetsTheWaiterIn() throws Exception {
        mine.obtain(LOCK).lock(Duration.ofMillis(LONG_MS));
        assertFalse(theirs.obtain(LOCK).tryLock(SHORT_MS, MILLISECONDS));
        var waiter = inBackground(() -> theirs.obtain(LOCK).tryLock(LONG_MS, MILLISECONDS));
        Thread.sleep(SHORT_MS);
        assertFalse(waiter.isDone());

        mine.obtain(LOCK).unlock();
        assertTrue(resultOf(waiter));
    }

    @Test
    void renewalExtendsTheLease() {
        mine.obtain(LOCK).lock();
        mine.renewLock(LOCK, Duration.ofMillis(LONG_MS));
        assertTrue(Driver.REDIS.getExpire(key, MILLISECONDS) > LONG_MS / 2);
    }

    @Test
    void anExpiredLockGoesToAnotherAndCannotBeReleased() throws Exception {
        long start = System.nanoTime();
        mine.obtain(LOCK).lock(Duration.ofMillis(SHORT_MS));
        eventually("the lock is free", theirs.obtain(LOCK)::tryLock);
        assertTookAtLeast(SHORT_MS, start);

        assertThrows(ConcurrentModificationException.class, mine.obtain(LOCK)::unlock);
        assertTrue(Driver.REDIS.hasKey(key));
    }

    @Test
    void contendersNeverOverlap() throws Exception {
        assertEquals(1, mostHoldersAtOnce(List.of(mine.obtain(LOCK), theirs.obtain(LOCK))));
    }
}
