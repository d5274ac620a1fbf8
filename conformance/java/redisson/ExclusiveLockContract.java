import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.junit.jupiter.api.Test;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

/** What every lock with one holder promises. Each kind inherits these tests. */
abstract class ExclusiveLockContract extends TwoClients {
    static final long WATCHDOG_MS = 9_000;
    static final RedissonClient WATCHED = connect(URLS.get(0), WATCHDOG_MS);

    abstract RLock lock(RedissonClient client);

    @Test
    void aHeldLockKeepsOthersOutUntilItIsReleased() {
        RLock mine = lock(ALICE);
        RLock theirs = lock(BOB);
        assertTrue(mine.tryLock());
        assertTrue(mine.isHeldByCurrentThread());
        assertTrue(theirs.isLocked());
        assertFalse(theirs.isHeldByCurrentThread());
        assertFalse(theirs.tryLock());

        mine.unlock();
        assertFalse(theirs.isLocked());
        assertTrue(theirs.tryLock());
    }

    @Test
    void reentryIsCounted() {
        RLock lock = lock(ALICE);
        lock.lock();
        lock.lock();
        assertEquals(2, lock.getHoldCount());

        lock.unlock();
        assertEquals(1, lock.getHoldCount());
        assertFalse(lock(BOB).tryLock());

        lock.unlock();
        assertEquals(0, ALICE.getKeys().countExists(name));
    }

    @Test
    void aTimedWaitRunsOut() throws Exception {
        lock(ALICE).lock();
        long start = System.nanoTime();
        assertFalse(lock(BOB).tryLock(SHORT_MS, MILLISECONDS));
        assertTookAtLeast(SHORT_MS, start);
    }

    @Test
    void aReleaseWakesTheWaiter() throws Exception {
        RLock held = lock(ALICE);
        held.lock(LONG_MS, MILLISECONDS);
        var waiter = waiting(() -> lock(BOB).tryLock(LONG_MS, LONG_MS, MILLISECONDS));

        held.unlock();
        assertTrue(resultOf(waiter));
    }

    @Test
    void aFixedLeaseEndsAndTheFormerHolderCannotUnlock() throws Exception {
        RLock expiring = lock(ALICE);
        long start = System.nanoTime();
        expiring.lock(SHORT_MS, MILLISECONDS);
        // In Redisson 3.17, a fair lock's waiter that wakes in the lease's last millisecond misses the expiry
        // and sleeps until its wait ends. So Bob makes short attempts, and repeats them.
        eventually("the lock is taken", () -> lock(BOB).tryLock(4 * SHORT_MS, LONG_MS, MILLISECONDS));
        assertTookAtLeast(SHORT_MS, start);

        assertThrows(IllegalMonitorStateException.class, expiring::unlock);
        assertTrue(lock(BOB).isHeldByCurrentThread());
    }

    @Test
    void theLeaseIsTheTimeToLive() {
        lock(ALICE).lock(LONG_MS / 2, MILLISECONDS);
        long left = lock(BOB).remainTimeToLive();
        assertTrue(LONG_MS / 2 - PATIENCE_MS < left && left <= LONG_MS / 2, left + " ms left");
    }

    @Test
    void theWatchdogKeepsTheLockPastItsTimeout() throws Exception {
        RLock watched = lock(WATCHED);
        watched.lock();
        assertFalse(lock(BOB).tryLock(WATCHDOG_MS + 1_000, MILLISECONDS));
        assertTrue(watched.remainTimeToLive() <= WATCHDOG_MS);
        watched.unlock();
        assertFalse(watched.isLocked());
    }

    @Test
    void onlyTheHolderCanUnlock() throws Exception {
        RLock held = lock(ALICE);
        held.lock();
        assertThrows(IllegalMonitorStateException.class, lock(BOB)::unlock);
        resultOf(inBackground(() -> assertThrows(IllegalMonitorStateException.class, held::unlock)));
        assertEquals(1, held.getHoldCount());
    }

    @Test
    void aForcedUnlockWakesTheWaiter() throws Exception {
        assertFalse(lock(ALICE).forceUnlock());
        lock(ALICE).lock(LONG_MS, MILLISECONDS);
        var waiter = waiting(() -> lock(BOB).tryLock(LONG_MS, LONG_MS, MILLISECONDS));

        assertTrue(lock(BOB).forceUnlock());
        assertTrue(resultOf(waiter));
    }

    @Test
    void contendersNeverOverlap() throws Exception {
        assertEquals(1, mostHoldersAtOnce(List.of(lock(ALICE), lock(ALICE), lock(BOB), lock(BOB))));
    }
}
