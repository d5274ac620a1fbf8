import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.AfterEach;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/** One instance of an application, with two threads that share one connection, as in a Spring Boot test. */
abstract class RedissonApplication extends Support {
    private final List<RedissonClient> instances = new ArrayList<>();
    private final ExecutorService otherThread = Executors.newSingleThreadExecutor();

    final RedissonClient redisson = startInstance();

    interface Work {
        void run() throws Exception;
    }

    /** Starts a further instance, which stands for another process. */
    final RedissonClient startInstance() {
        var config = new Config().setCodec(StringCodec.INSTANCE).setNettyThreads(1).setThreads(1);
        config.useSingleServer()
                .setAddress(Sandbox.URL.toString())
                .setConnectionMinimumIdleSize(1)
                .setConnectionPoolSize(1)
                .setTimeout((int) PATIENCE_MS);
        var instance = Redisson.create(config);
        instances.add(instance);
        return instance;
    }

    /** Ends an instance at once, with no time to tidy up. */
    final void kill(RedissonClient instance) {
        instances.remove(instance);
        instance.shutdown(0, 5, SECONDS);
    }

    /** Has the application's other thread begin some work. */
    final Future<Void> startOnOtherThread(Work work) {
        return otherThread.submit(() -> {
            work.run();
            return null;
        });
    }

    /** Has the application's other thread do some work, waits for it, and rethrows its exception. */
    final void onOtherThread(Work work) throws Exception {
        try {
            resultOf(startOnOtherThread(work));
        } catch (ExecutionException failure) {
            throw failure.getCause() instanceof Exception cause ? cause : failure;
        }
    }

    /** A watchdog that was left running would renew its locks during the next test. */
    @AfterEach
    void stop() {
        otherThread.shutdownNow();
        List.copyOf(instances).forEach(this::kill);
    }
}
