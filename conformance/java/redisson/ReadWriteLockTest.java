import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

/** The inherited tests cover the write half. */
class ReadWriteLockTest extends ExclusiveLockContract {
    @Override
    RLock lock(RedissonClient client) {
        return client.getReadWriteLock(name).writeLock();
    }

    private RLock reader(RedissonClient client) {
        return client.getReadWriteLock(name).readLock();
    }

    @Test
    void readersShareAndTheLastOneWakesTheWriter() throws Exception {
        assertTrue(reader(ALICE).tryLock());
        assertTrue(reader(BOB).tryLock());
        var writer = waiting(() -> lock(BOB).tryLock(LONG_MS, MILLISECONDS));

        reader(ALICE).unlock();
        assertFalse(lock(ALICE).tryLock());
        assertFalse(writer.isDone());
        reader(BOB).unlock();
        assertTrue(resultOf(writer));
    }

    @Test
    void aWritersReleaseWakesAWaitingReader() throws Exception {
        lock(ALICE).lock();
        var waitingReader = waiting(() -> reader(BOB).tryLock(LONG_MS, MILLISECONDS));

        lock(ALICE).unlock();
        assertTrue(resultOf(waitingReader));
        assertTrue(reader(ALICE).tryLock());
    }

    @Test
    void aWriterCanDowngrade() {
        lock(ALICE).lock();
        assertTrue(reader(ALICE).tryLock());
        assertFalse(reader(BOB).tryLock());

        lock(ALICE).unlock();
        assertFalse(lock(BOB).tryLock());
        assertTrue(reader(BOB).tryLock());
    }

    @Test
    void readReentryIsCountedAndLeavesNoKeys() {
        RLock reader = reader(ALICE);
        reader.lock();
        reader.lock();
        assertEquals(2, reader.getHoldCount());
        reader.unlock();
        reader.unlock();
        assertFalse(ALICE.getKeys().getKeysByPattern("*" + name + "*rwlock_timeout*").iterator().hasNext());
        assertEquals(0, ALICE.getKeys().countExists(name));
    }

    @Test
    void aReadersLeaseEnds() throws Exception {
        long start = System.nanoTime();
        reader(ALICE).lock(SHORT_MS, MILLISECONDS);
        assertTrue(lock(BOB).tryLock(PATIENCE_MS, MILLISECONDS));
        assertTookAtLeast(SHORT_MS, start);
    }

    @Test
    void theWatchdogKeepsAReader() throws Exception {
        reader(WATCHED).lock();
        assertFalse(lock(BOB).tryLock(WATCHDOG_MS + 1_000, MILLISECONDS));
        reader(WATCHED).unlock();
        assertTrue(lock(BOB).tryLock());
    }
}
