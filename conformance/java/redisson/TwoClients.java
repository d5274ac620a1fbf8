import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import org.redisson.config.Protocol;

/**
 * The base of the Redisson tests: two clients, which stand for two processes.
 *
 * <p>The suite is compiled against the newest release of Redisson and run against older ones too, so it keeps
 * to calls that all of them have, deprecated or not.
 */
abstract class TwoClients extends Support {
    static final RedissonClient ALICE = connect(URLS.get(0), LONG_MS);
    static final RedissonClient BOB = connect(URLS.get(0), LONG_MS);

    /**
     * {@code watchdogMs} is the lease of a lock that is taken without one. A lease of {@link #LONG_MS}
     * outlasts any test, so a waiter that gets such a lock was woken by the release's message.
     */
    static RedissonClient connect(String url, long watchdogMs) {
        var config = new Config();
        config.setLockWatchdogTimeout(watchdogMs);
        config.useSingleServer().setAddress(url).setTimeout((int) PATIENCE_MS);
        if (Boolean.getBoolean("resp3")) {
            config.setProtocol(Protocol.RESP3);
        }
        return Redisson.create(config);
    }

    /** A further key for this test, with the test's own key as its hash tag. */
    String tagged(String prefix) {
        return prefix + ":{" + name + "}";
    }
}
