import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.Lock;

/**
 * What every Java suite shares.
 *
 * <p>The tests run side by side on a busy machine, so they bound time from below only, or very loosely: a
 * lease is either {@link #LONG_MS}, which no test outlives, or {@link #SHORT_MS}, which a test waits out.
 */
abstract class Support {
    /** Independent servers, started by conformance/run. */
    static final List<String> URLS =
            List.of(Objects.requireNonNull(System.getenv("REDIS_URLS"), "REDIS_URLS is not set").split(","));

    static final long SHORT_MS = 500;
    static final long PATIENCE_MS = 45_000;
    static final long LONG_MS = 600_000;

    /** A key that no other test uses. JUnit makes a new instance for each test. */
    final String name = UUID.randomUUID().toString();

    /** Runs the work on a new thread, which is a new owner for locks that are owned by a thread. */
    static <T> Future<T> inBackground(Callable<T> work) {
        var task = new FutureTask<>(work);
        start(task);
        return task;
    }

    /** As {@link #inBackground}, for a Redisson call that must wait. Returns once its thread sleeps. */
    static <T> Future<T> waiting(Callable<T> work) throws Exception {
        var task = new FutureTask<>(work);
        Thread thread = start(task);
        eventually("the waiter sleeps", () -> task.isDone() || Sleep.isAsleep(thread));
        if (task.isDone()) {
            fail("the call gave " + task.get() + " without waiting");
        }
        return task;
    }

    private static Thread start(Runnable task) {
        var thread = new Thread(task);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    static <T> T resultOf(Future<T> future) throws Exception {
        return future.get(PATIENCE_MS, TimeUnit.MILLISECONDS);
    }

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        long start = System.nanoTime();
        while (!condition.call()) {
            assertTrue(millisSince(start) < PATIENCE_MS, "gave up waiting until " + what);
            Thread.sleep(20);
        }
    }

    static long millisSince(long nanoTime) {
        return Duration.ofNanos(System.nanoTime() - nanoTime).toMillis();
    }

    /** Allows for clocks that count whole milliseconds, rounded at several steps. */
    static void assertTookAtLeast(long millis, long since) {
        long took = millisSince(since);
        assertTrue(took >= millis - 20, "took " + took + " ms, expected at least " + millis);
    }

    /** Has one thread for each lock take it repeatedly, and returns the most that were ever inside at once. */
    static int mostHoldersAtOnce(List<? extends Lock> locks) throws Exception {
        var inside = new AtomicInteger();
        var most = new AtomicInteger();
        var workers = new ArrayList<Future<Void>>();
        for (Lock lock : locks) {
            workers.add(inBackground(() -> {
                for (int round = 0; round < 10; round++) {
                    // On any server, Redisson can miss a release that comes just as it begins to wait.
                    // So the waits are short, and are repeated.
                    eventually("the lock is taken", () -> lock.tryLock(4 * SHORT_MS, TimeUnit.MILLISECONDS));
                    most.accumulateAndGet(inside.incrementAndGet(), Math::max);
                    Thread.sleep(2);
                    inside.decrementAndGet();
                    lock.unlock();
                }
                return null;
            }));
        }
        for (var worker : workers) {
            worker.get(2 * PATIENCE_MS, TimeUnit.MILLISECONDS);
        }
        return most.get();
    }
}
