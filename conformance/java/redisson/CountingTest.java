import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;
import org.redisson.api.RateIntervalUnit;
import org.redisson.api.RateType;
import org.redisson.client.RedisException;

/** The synchronizers that count: both semaphores, the latch and the rate limiter. */
class CountingTest extends TwoClients {
    @Test
    void aSemaphoreGivesOutOnlyItsPermits() {
        var mine = ALICE.getSemaphore(name);
        var theirs = BOB.getSemaphore(name);
        assertTrue(mine.trySetPermits(3));
        assertFalse(theirs.trySetPermits(9));
        assertTrue(mine.tryAcquire(2));
        assertFalse(theirs.tryAcquire(2));
        assertTrue(theirs.tryAcquire());

        mine.release(2);
        mine.addPermits(3);
        assertEquals(5, theirs.drainPermits());
        assertEquals(0, mine.availablePermits());
    }

    @Test
    void aReleasedPermitWakesTheWaiter() throws Exception {
        var mine = ALICE.getSemaphore(name);
        mine.trySetPermits(1);
        mine.acquire();
        var waiter = waiting(() -> BOB.getSemaphore(name).tryAcquire(LONG_MS, MILLISECONDS));

        mine.release();
        assertTrue(resultOf(waiter));
        assertEquals(0, mine.availablePermits());
    }

    @Test
    void aLeasedPermitIsReleasedOnceByItsId() throws Exception {
        var mine = ALICE.getPermitExpirableSemaphore(name);
        var theirs = BOB.getPermitExpirableSemaphore(name);
        mine.trySetPermits(1);
        String permit = mine.acquire(LONG_MS, MILLISECONDS);
        assertNull(theirs.tryAcquire());
        var waiter = waiting(() -> theirs.tryAcquire(LONG_MS, LONG_MS, MILLISECONDS));

        assertTrue(mine.tryRelease(permit));
        assertNotNull(resultOf(waiter));
        assertFalse(mine.tryRelease(permit));
        assertEquals(0, mine.availablePermits());
    }

    @Test
    void aLeasedPermitComesBackWhenItsLeaseEnds() throws Exception {
        var mine = ALICE.getPermitExpirableSemaphore(name);
        mine.trySetPermits(1);
        String permit = mine.acquire(LONG_MS, MILLISECONDS);
        long start = System.nanoTime();
        assertTrue(mine.updateLeaseTime(permit, SHORT_MS, MILLISECONDS));

        eventually("the permit is back", () -> BOB.getPermitExpirableSemaphore(name).tryAcquire() != null);
        assertTookAtLeast(SHORT_MS, start);
        assertFalse(mine.updateLeaseTime(permit, LONG_MS, MILLISECONDS));
    }

    @Test
    void aPermitWithoutALeaseStaysTaken() throws Exception {
        var mine = ALICE.getPermitExpirableSemaphore(name);
        mine.trySetPermits(1);
        String permit = mine.acquire();
        assertNull(BOB.getPermitExpirableSemaphore(name).tryAcquire(SHORT_MS, MILLISECONDS));
        mine.release(permit);
        assertEquals(1, mine.availablePermits());
    }

    @Test
    void aLatchOpensAtZero() throws Exception {
        var latch = ALICE.getCountDownLatch(name);
        assertTrue(latch.trySetCount(2));
        assertFalse(BOB.getCountDownLatch(name).trySetCount(5));
        var waiter = waiting(() -> BOB.getCountDownLatch(name).await(LONG_MS, MILLISECONDS));

        latch.countDown();
        assertFalse(latch.await(SHORT_MS, MILLISECONDS));
        assertEquals(1, latch.getCount());
        assertFalse(waiter.isDone());

        latch.countDown();
        assertTrue(resultOf(waiter));
    }

    @Test
    void anOverallRateIsSharedByAllClients() {
        var mine = ALICE.getRateLimiter(name);
        var theirs = BOB.getRateLimiter(name);
        assertTrue(mine.trySetRate(RateType.OVERALL, 3, 1, RateIntervalUnit.HOURS));
        assertEquals(3, theirs.getConfig().getRate());
        assertTrue(mine.tryAcquire(2));
        assertFalse(theirs.tryAcquire(2));
        assertTrue(theirs.tryAcquire());
        assertEquals(0, mine.availablePermits());
    }

    @Test
    void aRatePerClientIsNotShared() {
        var mine = ALICE.getRateLimiter(name);
        mine.trySetRate(RateType.PER_CLIENT, 1, 1, RateIntervalUnit.HOURS);
        assertTrue(mine.tryAcquire());
        assertFalse(mine.tryAcquire());
        assertTrue(BOB.getRateLimiter(name).tryAcquire());
    }

    @Test
    void aRateLimiterRefillsAfterItsInterval() {
        var mine = ALICE.getRateLimiter(name);
        mine.trySetRate(RateType.OVERALL, 2, SHORT_MS, RateIntervalUnit.MILLISECONDS);
        long start = System.nanoTime();
        assertTrue(mine.tryAcquire(2));
        assertTrue(BOB.getRateLimiter(name).tryAcquire(2, PATIENCE_MS, MILLISECONDS));
        assertTookAtLeast(SHORT_MS, start);
    }

    @Test
    void aScriptsAssertionReachesTheCaller() {
        var error = assertThrows(RedisException.class, () -> ALICE.getRateLimiter(name).tryAcquire());
        assertTrue(error.getMessage().contains("not initialized"), error.getMessage());
    }
}
