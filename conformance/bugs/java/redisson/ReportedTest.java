import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.concurrent.CompletionException;

/** Bugs that Redisson's users have reported, each rewritten as a small program. */
class ReportedTest extends RedissonApplication {
    // https://github.com/redisson/redisson/issues/581
    @Bug(findings = "release-without-hold", mayThrow = IllegalMonitorStateException.class)
    void theResultOfTryLockIsIgnored(boolean fixed) throws Exception {
        var lock = redisson.getLock("raffle#88");
        lock.lock();
        try {
            onOtherThread(() -> {
                boolean acquired = lock.tryLock(0, 5000, MILLISECONDS);
                if (acquired || !fixed) {
                    redisson.getAtomicLong("tickets").decrementAndGet();
                    lock.unlock();
                }
            });
        } finally {
            lock.unlock();
        }
    }

    // https://github.com/redisson/redisson/issues/3580
    @Bug(findings = {"release-without-hold", "still-held"}, mayThrow = CompletionException.class)
    void anAsynchronousTaskEndsOnAnotherThread(boolean fixed) throws Exception {
        var lock = redisson.getLock("{upload}:3");
        // The fix passes an id in place of the current thread's. Any number that no thread has will do.
        long taskId = -7001;
        (fixed ? lock.lockAsync(taskId) : lock.lockAsync()).toCompletableFuture().join();
        onOtherThread(() -> (fixed ? lock.unlockAsync(taskId) : lock.unlockAsync()).toCompletableFuture().join());
    }

    // https://github.com/redisson/redisson/issues/4796
    @Bug(findings = "deadlock")
    void aReaderRefreshesWhatItFoundMissing(boolean fixed) throws Exception {
        var lock = redisson.getReadWriteLock("tariffs");
        var tariff = redisson.<String>getBucket("tariffs:night");
        lock.readLock().lock();
        boolean missing = tariff.get() == null;
        if (fixed) {
            lock.readLock().unlock();
        }
        if (missing && lock.writeLock().tryLock(1000, MILLISECONDS)) {
            tariff.set("0.12");
            lock.writeLock().unlock();
        }
        if (!fixed) {
            lock.readLock().unlock();
        }
        assertEquals(fixed, tariff.isExists());
    }
}
