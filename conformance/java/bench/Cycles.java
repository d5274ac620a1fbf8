import java.util.concurrent.atomic.LongAdder;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.config.Config;

/** For the benchmarks: prints Redisson's lock-and-unlock cycles a second. Takes a URL and a thread count. */
final class Cycles {
    private static final long WARM_UP_MS = 7_000;
    private static final long MEASURE_MS = 2_000;

    private static volatile boolean running = true;

    private Cycles() {}

    public static void main(String[] args) throws InterruptedException {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var config = new Config();
        config.useSingleServer().setAddress(args[0]);
        var client = Redisson.create(config);
        var cycles = new LongAdder();
        var threads = new Thread[Integer.parseInt(args[1])];
        for (int number = 0; number < threads.length; number++) {
            RLock lock = client.getLock("job:" + number);
            threads[number] = new Thread(() -> {
                while (running) {
                    lock.lock();
                    lock.unlock();
                    cycles.increment();
                }
            });
            threads[number].start();
        }
        Thread.sleep(WARM_UP_MS);
        long before = cycles.sum();
        long start = System.nanoTime();
        Thread.sleep(MEASURE_MS);
        System.out.println((cycles.sum() - before) * 1e9 / (System.nanoTime() - start));
        running = false;
        for (Thread thread : threads) {
            thread.join();
        }
        System.exit(0);
    }
}
