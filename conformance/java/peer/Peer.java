import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.Executors.newSingleThreadExecutor;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import org.redisson.Redisson;
import org.redisson.RedissonRedLock;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * Real Redisson, commanded over standard input by the tests in conformance/live.
 *
 * <p>A request is one line, {@code THREAD CLIENT COMMAND ARGUMENT...}, and its reply is {@code THREAD RESULT}
 * or {@code THREAD error Exception: message}. Each THREAD is a Java thread, hence one owner, and each CLIENT
 * an instance of this class, so one JVM stands in for any number of processes. It exits when its input ends.
 * conformance/live/redisson.rs lists the commands.
 */
final class Peer {
    private static final int REPLY_TIMEOUT_MS = 20_000;

    /** One client for each independent server. Only RedLock looks past the first. */
    private final List<RedissonClient> nodes = new ArrayList<>();

    /** Locks are reused, because each remembers the lease that unlocking a re-entered lock restores. */
    private final Map<String, RLock> locks = new ConcurrentHashMap<>();

    public static void main(String[] args) {
        var threads = new HashMap<String, ExecutorService>();
        var peers = new HashMap<String, Peer>();
        var replies = new PrintStream(System.out, true, UTF_8);
        new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(line -> {
            var words = new Scanner(line);
            String thread = words.next();
            Peer peer = peers.computeIfAbsent(words.next(), client -> new Peer());
            threads.computeIfAbsent(thread, name -> newSingleThreadExecutor(work -> new Thread(work, name)))
                    .execute(() -> replies.println(thread + " " + peer.answer(words).replaceAll("\\R", " ")));
        });
        System.exit(0);
    }

    private String answer(Scanner words) {
        try {
            return String.valueOf(perform(words.next(), words));
        } catch (InterruptedException | RuntimeException error) {
            return "error " + error.getClass().getSimpleName() + ": " + error.getMessage();
        }
    }

    private Object perform(String command, Scanner words) throws InterruptedException {
        return switch (command) {
            case "connect" -> done(() -> connect(words.next(), words.nextLong(), words.tokens().toList()));
            case "shutdown" -> done(() -> nodes.forEach(node -> node.shutdown(0, 1_000, MILLISECONDS)));
            case "asleep" -> isAsleep(words.next());
            case "semaphore" -> semaphore(words.next(), words.next(), words);
            case "permits" -> permits(words.next(), words.next(), words);
            case "latch" -> latch(words.next(), words.next(), words);
            default -> lock(command, words.next(), words.next(), words);
        };
    }

    private void connect(String topology, long watchdogMs, List<String> urls) {
        for (String url : urls) {
            var config = new Config().setThreads(2).setNettyThreads(2).setLockWatchdogTimeout(watchdogMs);
            var servers = switch (topology) {
                case "single" -> config.useSingleServer().setAddress(url).setConnectionMinimumIdleSize(1);
                case "cluster" -> config.useClusterServers().addNodeAddress(url).setMasterConnectionMinimumIdleSize(1);
                default -> throw unknown(topology);
            };
            servers.setTimeout(REPLY_TIMEOUT_MS);
            nodes.add(Redisson.create(config));
        }
    }

    private Object lock(String kind, String name, String action, Scanner words) throws InterruptedException {
        RLock lock = locks.computeIfAbsent(kind + " " + name, key -> newLock(kind, name));
        return switch (action) {
            case "acquire" -> lock.tryLock(words.nextLong(), lease(words), MILLISECONDS);
            case "token" -> ((RFencedLock) lock).tryLockAndGetToken(words.nextLong(), lease(words), MILLISECONDS);
            case "release" -> done(lock::unlock);
            case "force" -> lock.forceUnlock();
            case "locked" -> lock.isLocked();
            case "held" -> lock.isHeldByCurrentThread();
            case "ttl" -> lock.remainTimeToLive();
            default -> throw unknown(action);
        };
    }

    private RLock newLock(String kind, String name) {
        return switch (kind) {
            case "lock" -> client().getLock(name);
            case "spin" -> client().getSpinLock(name);
            case "fair" -> client().getFairLock(name);
            case "fenced" -> client().getFencedLock(name);
            case "read" -> client().getReadWriteLock(name).readLock();
            case "write" -> client().getReadWriteLock(name).writeLock();
            case "multi" -> client().getMultiLock(
                    Arrays.stream(name.split(",")).map(client()::getLock).toArray(RLock[]::new));
            case "redlock" -> new RedissonRedLock(nodes.stream().map(node -> node.getLock(name)).toArray(RLock[]::new));
            default -> throw unknown(kind);
        };
    }

    private Object semaphore(String name, String action, Scanner words) throws InterruptedException {
        var semaphore = client().getSemaphore(name);
        return switch (action) {
            case "set" -> semaphore.trySetPermits(words.nextInt());
            case "acquire" -> semaphore.tryAcquire(words.nextLong(), MILLISECONDS);
            case "release" -> done(semaphore::release);
            case "available" -> semaphore.availablePermits();
            default -> throw unknown(action);
        };
    }

    private Object permits(String name, String action, Scanner words) throws InterruptedException {
        var semaphore = client().getPermitExpirableSemaphore(name);
        return switch (action) {
            case "set" -> semaphore.trySetPermits(words.nextInt());
            case "acquire" -> semaphore.tryAcquire(words.nextLong(), lease(words), MILLISECONDS);
            case "release" -> semaphore.tryRelease(words.next());
            case "available" -> semaphore.availablePermits();
            default -> throw unknown(action);
        };
    }

    private Object latch(String name, String action, Scanner words) throws InterruptedException {
        var latch = client().getCountDownLatch(name);
        return switch (action) {
            case "set" -> latch.trySetCount(words.nextLong());
            case "await" -> latch.await(words.nextLong(), MILLISECONDS);
            case "count-down" -> done(latch::countDown);
            case "count" -> latch.getCount();
            default -> throw unknown(action);
        };
    }

    private static boolean isAsleep(String threadName) {
        return Thread.getAllStackTraces().keySet().stream()
                .anyMatch(thread -> thread.getName().equals(threadName) && Sleep.isAsleep(thread));
    }

    private RedissonClient client() {
        return nodes.get(0);
    }

    /** Redisson spells "no lease" as -1. */
    private static long lease(Scanner words) {
        return words.hasNext() ? words.nextLong() : -1;
    }

    private static String done(Runnable action) {
        action.run();
        return "ok";
    }

    private static IllegalArgumentException unknown(String word) {
        return new IllegalArgumentException("the peer does not know '" + word + "'");
    }
}
