import java.util.Scanner;
import java.util.concurrent.atomic.LongAdder;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * For the benchmarks. Takes a URL and a thread count. For each number on its input, it locks and unlocks for that
 * many milliseconds, and prints the cycles a second.
 */
final class Cycles {
    private Cycles() {}

    public static void main(String[] args) throws InterruptedException {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var config = new Config();
        config.useSingleServer().setAddress(args[0]);
        var client = Redisson.create(config);
        for (var input = new Scanner(System.in); input.hasNextLong(); ) {
            System.out.println(rate(client, Integer.parseInt(args[1]), input.nextLong()));
        }
        System.exit(0);
    }

    private static double rate(RedissonClient client, int threadCount, long millis) throws InterruptedException {
        var cycles = new LongAdder();
        var threads = new Thread[threadCount];
        long start = System.nanoTime();
        for (int number = 0; number < threadCount; number++) {
            RLock lock = client.getLock("job:" + number);
            threads[number] = new Thread(() -> {
                while (System.nanoTime() - start < millis * 1_000_000) {
                    lock.lock();
                    lock.unlock();
                    cycles.increment();
                }
            });
            threads[number].start();
        }
        for (Thread thread : threads) {
            thread.join();
        }
        return cycles.sum() * 1e9 / (System.nanoTime() - start);
    }
}
