import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import net.javacrumbs.shedlock.core.LockConfiguration;
import net.javacrumbs.shedlock.core.SimpleLock;
import net.javacrumbs.shedlock.provider.redis.spring.RedisLockProvider;

/** Bugs with ShedLock, whose release does not check the owner by default. */
class ShedLockTest extends SharedConnection {
    private Optional<SimpleLock> startJob(int atMostMinutes, int atLeastMinutes) {
        var job = new LockConfiguration(
                Instant.now(), "nightly-report", Duration.ofMinutes(atMostMinutes), Duration.ofMinutes(atLeastMinutes));
        return new RedisLockProvider(CONNECTIONS).lock(job);
    }

    @Bug(findings = "expired-while-held")
    void aJobOutlastsLockAtMostFor(boolean fixed) {
        SimpleLock run = startJob(fixed ? 30 : 5, 0).orElseThrow();
        Sandbox.work(6 * 60);
        run.unlock();
    }

    @Bug(findings = {"expired-while-held", "foreign-release"})
    void aLateJobUnlocksTheNextRun(boolean fixed) {
        SimpleLock run = startJob(fixed ? 30 : 5, 0).orElseThrow();
        Sandbox.work(6 * 60);
        Optional<SimpleLock> nextRun = startJob(fixed ? 30 : 5, 0);
        assertEquals(fixed, nextRun.isEmpty());
        run.unlock();
        nextRun.ifPresent(SimpleLock::unlock);
    }

    @Bug(findings = "expired-while-held")
    void aJobExtendsItsLockTooLate(boolean fixed) {
        SimpleLock run = startJob(5, 0).orElseThrow();
        Sandbox.work(fixed ? 2 * 60 : 6 * 60);
        run.extend(Duration.ofMinutes(5), Duration.ZERO).ifPresent(SimpleLock::unlock);
    }

    /** In the fixed version, unlocking only shortens the lease to lockAtLeastFor, and the key then expires. */
    @Bug(hints = "near-expiry")
    void aJobNearlyOutlastsLockAtMostFor(boolean fixed) {
        SimpleLock run = (fixed ? startJob(60, 10) : startJob(5, 0)).orElseThrow();
        Sandbox.work(280);
        run.unlock();
        Sandbox.work(3600);
    }
}
