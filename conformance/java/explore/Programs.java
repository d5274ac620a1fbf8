import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.time.Duration;
import java.util.List;
import java.util.UUID;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisException;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/**
 * Single-threaded programs on Redisson, for the explorer. A program that names a finding has a bug, which
 * {@code fixed} removes. The others are correct, and ignore {@code fixed}.
 */
final class Programs {
    private static final Duration LEASE = Duration.ofMinutes(10);

    private Programs() {}

    interface Body {
        void run(RedissonClient redisson, boolean fixed) throws Exception;
    }

    /** {@code finding} is the kind of finding that the bug gets, or {@code none}. */
    record Program(String name, String finding, Body body) {
        void run(String url, boolean fixed) throws Exception {
            var config = new Config().setCodec(StringCodec.INSTANCE).setNettyThreads(1).setThreads(1);
            config.useSingleServer().setAddress(url).setConnectionMinimumIdleSize(1);
            var redisson = Redisson.create(config);
            try {
                body.run(redisson, fixed);
            } finally {
                redisson.shutdown(0, 5, SECONDS);
            }
        }
    }

    static final List<Program> ALL = List.of(
            new Program("unlock-after-refusal", "release-without-hold", Programs::unlockAfterRefusal),
            new Program("force-unlock-after", "foreign-release", Programs::forceUnlockAfter),
            new Program("force-unlock-before", "foreign-release", Programs::forceUnlockBefore),
            new Program("no-finally", "still-held", Programs::noFinally),
            new Program("second-lock-refused", "still-held", Programs::secondLockRefused),
            new Program("blind-del", "foreign-release", (redisson, fixed) -> deleteBucket(redisson, fixed, false)),
            new Program("get-then-del", "foreign-release", (redisson, fixed) -> deleteBucket(redisson, fixed, true)),
            new Program("blind-pexpire", "foreign-renewal", Programs::blindExpire),
            new Program("setnx-then-expire", "no-ttl", Programs::setThenExpire),
            new Program("lock-is-retried", "still-held", Programs::retryLock),
            documented("lock", redisson -> redisson.getLock("door")),
            documented("fair-lock", redisson -> redisson.getFairLock("door")),
            documented("spin-lock", redisson -> redisson.getSpinLock("door")),
            documented("read-lock", redisson -> redisson.getReadWriteLock("door").readLock()),
            documented("write-lock", redisson -> redisson.getReadWriteLock("door").writeLock()),
            new Program("re-entry", "none", Programs::reenter),
            new Program("multi-lock", "none", Programs::multiLock),
            new Program("test-that-tidies-up", "none", Programs::tidyUp));

    /**
     * For python/explore/test_command.py, which gets only the first program because a JVM is slow to start.
     * With no argument, prints that program's name and finding. Otherwise runs it, fixed if there is a second
     * argument.
     */
    public static void main(String[] arguments) throws Exception {
        Program program = ALL.get(0);
        if (arguments.length == 0) {
            System.out.println(program.name + " " + program.finding);
        } else {
            program.run(System.getenv("REDIS_URL"), arguments.length > 1);
        }
    }

    private static void work(RedissonClient redisson) {
        redisson.getAtomicLong("visits").incrementAndGet();
    }

    private static void workAndUnlock(RedissonClient redisson, RLock lock) {
        try {
            work(redisson);
        } finally {
            lock.unlock();
        }
    }

    private static void unlockAfterRefusal(RedissonClient redisson, boolean fixed) throws Exception {
        RLock lock = redisson.getLock("door");
        boolean isHeld = false;
        try {
            isHeld = lock.tryLock(200, MILLISECONDS);
        } finally {
            if (isHeld || !fixed) {
                lock.unlock();
            }
        }
    }

    private static void forceUnlockAfter(RedissonClient redisson, boolean fixed) {
        RLock lock = redisson.getLock("door");
        if (!lock.tryLock()) {
            return;
        }
        if (fixed && lock.isHeldByCurrentThread()) {
            lock.unlock();
        } else if (!fixed && lock.isLocked()) {
            lock.forceUnlock();
        }
    }

    private static void forceUnlockBefore(RedissonClient redisson, boolean fixed) {
        RLock lock = redisson.getLock("door");
        if (lock.isLocked() && !fixed) {
            lock.forceUnlock();
        }
        if (lock.tryLock()) {
            lock.unlock();
        }
    }

    private static void noFinally(RedissonClient redisson, boolean fixed) throws Exception {
        RLock lock = redisson.getLock("order:" + UUID.randomUUID());
        if (!lock.tryLock(0, 600, SECONDS)) {
            return;
        }
        if (fixed) {
            workAndUnlock(redisson, lock);
        } else {
            work(redisson);
            lock.unlock();
        }
    }

    private static void secondLockRefused(RedissonClient redisson, boolean fixed) {
        RLock source = redisson.getLock("account:1");
        RLock target = redisson.getLock("account:2");
        boolean mustUnlock = source.tryLock();
        try {
            if (mustUnlock && target.tryLock()) {
                target.unlock();
            } else if (!fixed) {
                mustUnlock = false;
            }
        } finally {
            if (mustUnlock) {
                source.unlock();
            }
        }
    }

    private static void deleteBucket(RedissonClient redisson, boolean fixed, boolean looksFirst) {
        RBucket<String> lock = redisson.getBucket("door");
        String token = UUID.randomUUID().toString();
        if (!lock.trySet(token, 600, SECONDS) || (looksFirst && !token.equals(lock.get()))) {
            return;
        }
        if (fixed) {
            lock.compareAndSet(token, null);
        } else {
            lock.delete();
        }
    }

    private static void blindExpire(RedissonClient redisson, boolean fixed) {
        RLock lock = redisson.getLock("door");
        if (lock.tryLock()) {
            if (!fixed) {
                redisson.getKeys().expire("door", 600, SECONDS);
            }
            lock.unlock();
        }
    }

    private static void setThenExpire(RedissonClient redisson, boolean fixed) {
        RBucket<String> lock = redisson.getBucket("door");
        String token = UUID.randomUUID().toString();
        if (fixed ? lock.trySet(token, 600, SECONDS) : lock.trySet(token) && lock.expire(LEASE)) {
            lock.compareAndSet(token, null);
        }
    }

    private static void retryLock(RedissonClient redisson, boolean fixed) {
        RLock lock = redisson.getLock("door");
        boolean isHeld;
        try {
            isHeld = lock.tryLock();
        } catch (RedisException unanswered) {
            isHeld = (fixed && lock.isHeldByCurrentThread()) || lock.tryLock();
        }
        if (isHeld) {
            lock.unlock();
        }
    }

    private interface LockSource {
        RLock of(RedissonClient redisson);
    }

    /** A correct program, which locks and then unlocks in a {@code finally} block. */
    private static Program documented(String name, LockSource source) {
        return new Program(name, "none", (redisson, fixed) -> {
            RLock lock = source.of(redisson);
            lock.lock();
            workAndUnlock(redisson, lock);
        });
    }

    private static void reenter(RedissonClient redisson, boolean fixed) {
        RLock lock = redisson.getLock("door");
        lock.lock();
        try {
            lock.lock();
            workAndUnlock(redisson, lock);
        } finally {
            lock.unlock();
        }
    }

    private static void multiLock(RedissonClient redisson, boolean fixed) throws Exception {
        RLock both = redisson.getMultiLock(redisson.getLock("door"), redisson.getLock("safe"));
        if (both.tryLock(20, 600, SECONDS)) {
            workAndUnlock(redisson, both);
        }
    }

    private static void tidyUp(RedissonClient redisson, boolean fixed) throws Exception {
        RLock lock = redisson.getFairLock("door");
        try {
            if (lock.tryLock(200, MILLISECONDS)) {
                workAndUnlock(redisson, lock);
            }
        } finally {
            lock.forceUnlock();
        }
    }
}
