import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import org.redisson.api.RLock;
import org.redisson.client.RedisException;

/** Bugs with Redisson's plain lock, and with several such locks at once. */
class PlainLockTest extends ExclusiveLockBugs {
    @Override
    RLock lock(String name) {
        return redisson.getLock(name);
    }

    @Bug(findings = "deadlock")
    void twoThreadsWaitForEachOtherUntilOneTimesOut(boolean fixed) throws Exception {
        RLock stock = lock("stock:7");
        RLock order = lock("order:42");
        stock.lock();
        var shipping = startOnOtherThread(() -> {
            RLock first = fixed ? stock : order;
            RLock second = fixed ? order : stock;
            first.lock();
            second.lock();
            second.unlock();
            first.unlock();
        });
        Sandbox.awaitWaiter("stock:7");
        boolean locked = order.tryLock(3, SECONDS);
        assertEquals(fixed, locked);
        if (locked) {
            order.unlock();
        }
        stock.unlock();
        resultOf(shipping);
    }

    @Bug(findings = "lock-order")
    void onlyOneOfTwoOrdersIsUnderTheOuterLock(boolean fixed) throws Exception {
        RLock ledger = lock("ledger");
        ledger.lock();
        transfer("account:1", "account:2", /* inOrderOfName= */ false);
        ledger.unlock();
        onOtherThread(() -> {
            if (fixed) {
                ledger.lock();
            }
            transfer("account:2", "account:1", /* inOrderOfName= */ false);
            if (fixed) {
                ledger.unlock();
            }
        });
    }

    @Bug(findings = "still-held")
    void theFirstLockStaysWhenTheSecondIsRefused(boolean fixed) throws Exception {
        RLock stock = lock("stock:7");
        RLock order = lock("order:42");
        onOtherThread(order::lock);
        assertFalse(fixed ? redisson.getMultiLock(stock, order).tryLock() : stock.tryLock() && order.tryLock());
        onOtherThread(order::unlock);
    }

    @Bug(findings = "still-held")
    void onlyOneMemberOfAMultiLockIsUnlocked(boolean fixed) {
        RLock stock = lock("stock:7");
        RLock both = redisson.getMultiLock(stock, lock("order:42"));
        both.lock();
        (fixed ? both : stock).unlock();
    }

    @Bug(findings = "still-held")
    void aLockNamedLikeRedissonsOwnKeysIsNeverUnlocked(boolean fixed) {
        RLock lock = lock("redisson_lock:order:1");
        lock.lock();
        if (fixed) {
            lock.unlock();
        }
    }

    @Bug(findings = "still-held")
    void aFailedUnlockIsNotTriedAgain(boolean fixed) {
        RLock lock = lock("invoice:42");
        lock.lock(600, SECONDS);
        Sandbox.send("FAULT ADD ERROR \"ERR proxy timeout\" KEY invoice:42 TIMES 1");
        assertThrows(RedisException.class, lock::unlock);
        if (fixed) {
            lock.unlock();
        }
    }

    @Bug(findings = "foreign-release", mayThrow = IllegalMonitorStateException.class)
    void evictingByPatternDeletesALock(boolean fixed) {
        RLock lock = lock(fixed ? "lock:order:42" : "order:42:lock");
        lock.lock();
        redisson.getBucket("order:42:total").set("99");
        redisson.getKeys().deleteByPattern("order:42:*");
        lock.unlock();
    }

    @Bug(findings = "foreign-renewal")
    void anotherInstanceExtendsALockThatItWasRefused(boolean fixed) {
        RLock lock = lock("invoice:42");
        lock.lock(60, SECONDS);
        Sandbox.work(10);
        var other = startInstance();
        if (other.getLock("invoice:42").tryLock() || !fixed) {
            other.getBucket("invoice:42").expire(Duration.ofMinutes(10));
        }
        lock.unlock();
    }

    @Bug(findings = "two-holders", mayThrow = IllegalMonitorStateException.class)
    void aFailoverComesBeforeTheReplicaHasTheLock(boolean fixed) {
        RLock lock = lock("invoice:42");
        lock.lock();
        if (fixed) {
            Sandbox.send("CHECKPOINT");
        }
        Sandbox.send("FAILOVER");
        RLock theirs = startInstance().getLock("invoice:42");
        if (theirs.tryLock()) {
            theirs.unlock();
        }
        lock.unlock();
    }

    @Bug(findings = "expired-while-held", mayThrow = IllegalMonitorStateException.class)
    void aPauseOutlastsTheWatchdogsLease(boolean fixed) {
        RLock lock = lock("invoice:42");
        // A lease of -1 leaves the lease to the watchdog.
        lock.lock(fixed ? 120 : -1, SECONDS);
        Sandbox.pause(40);
        lock.unlock();
    }

    /** A debouncer does this on purpose, so it is only a hint. */
    @Bug(hints = "still-held")
    void aFixedLeaseIsLeftToRunOut(boolean fixed) throws Exception {
        RLock lock = lock("send-reminder:42");
        assertTrue(lock.tryLock(0, 5, SECONDS));
        if (fixed) {
            lock.unlock();
        }
    }
}
