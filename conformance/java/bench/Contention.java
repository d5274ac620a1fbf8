import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.config.Config;

/**
 * For the benchmarks. Takes a client count and some URLs, and connects that many Redisson clients to each server. Each
 * line of its input has a server's index and a time in milliseconds. For that long, the server's clients contend for
 * one lock, with a thread each. It then prints the grants a second, and the 99th percentile of the waits in
 * nanoseconds.
 */
final class Contention {
    private static final long OTHER_WORK_NANOS = 2_000_000;
    private static final int HOLDS_PER_YIELD = 32;

    private Contention() {}

    public static void main(String[] args) throws InterruptedException {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var locksByServer = new ArrayList<List<RLock>>();
        for (String url : List.of(args).subList(1, args.length)) {
            var locks = new ArrayList<RLock>();
            for (int client = 0; client < Integer.parseInt(args[0]); client++) {
                locks.add(connect(url));
            }
            locksByServer.add(locks);
        }
        for (var input = new Scanner(System.in); input.hasNextInt(); ) {
            contend(locksByServer.get(input.nextInt()), input.nextLong());
        }
        System.exit(0);
    }

    /** By default a client has 24 connections and up to 32 threads. That is too much for many clients on one core. */
    private static RLock connect(String url) {
        var config = new Config().setNettyThreads(1).setThreads(1);
        config.useSingleServer().setAddress(url).setConnectionMinimumIdleSize(2);
        return Redisson.create(config).getLock("contended");
    }

    private static void contend(List<RLock> locks, long millis) throws InterruptedException {
        var holders = new AtomicInteger();
        var waits = Collections.synchronizedList(new ArrayList<Long>());
        var threads = new ArrayList<Thread>();
        long start = System.nanoTime();
        for (RLock lock : locks) {
            threads.add(new Thread(() -> {
                while (System.nanoTime() - start < millis * 1_000_000) {
                    waits.add(holdOnce(lock, holders));
                    LockSupport.parkNanos(OTHER_WORK_NANOS);
                }
            }));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        double rate = waits.size() * 1e9 / (System.nanoTime() - start);
        Collections.sort(waits);
        System.out.println(rate + " " + waits.get(waits.size() * 99 / 100));
    }

    /** Returns how long it waited for the lock. */
    private static long holdOnce(RLock lock, AtomicInteger holders) {
        long asked = System.nanoTime();
        lock.lock();
        long waited = System.nanoTime() - asked;
        if (holders.incrementAndGet() != 1) {
            throw new IllegalStateException("two holders");
        }
        // Now and then the other threads run, so that a second holder would be seen. Yielding in every hold would
        // make the holds as long as the scheduler's time slices.
        if (ThreadLocalRandom.current().nextInt(HOLDS_PER_YIELD) == 0) {
            Thread.yield();
        }
        holders.decrementAndGet();
        lock.unlock();
        return waited;
    }
}
