import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

class LockTest extends ExclusiveLockContract {
    @Override
    RLock lock(RedissonClient client) {
        return client.getLock(name);
    }

    @Test
    void theLockOfAClientThatStoppedEndsWithItsLease() throws Exception {
        long watchdogMs = 2 * SHORT_MS;
        RedissonClient doomed = connect(URLS.get(0), watchdogMs);
        long start = System.nanoTime();
        lock(doomed).lock();
        doomed.shutdown();

        assertTrue(lock(BOB).tryLock(PATIENCE_MS, MILLISECONDS));
        assertTookAtLeast(watchdogMs, start);
    }
}
