import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.SetArgs;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.masterreplica.MasterReplica;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** Lettuce's two ways to use Sentinel. */
class LettuceSentinelTest extends SentinelSupport {
    private final RedisURI uri =
            RedisURI.create("redis-sentinel://:" + PASSWORD + "@" + String.join(",", SENTINELS) + "#" + SERVICE);
    private final RedisClient client = RedisClient.create();

    @AfterEach
    void close() {
        client.shutdown();
    }

    @Test
    void aPlainConnectionAsksTheSentinelsAgain() throws Exception {
        assertLockingGoesOnAfterAFailover(client.connect(uri));
    }

    @Test
    void aMasterReplicaConnectionFollowsTheAnnouncements() throws Exception {
        assertLockingGoesOnAfterAFailover(MasterReplica.connect(client, StringCodec.UTF8, uri));
    }

    private void assertLockingGoesOnAfterAFailover(StatefulRedisConnection<String, String> connection)
            throws Exception {
        var commands = connection.sync();
        SetArgs lease = SetArgs.Builder.nx().px(LONG_MS);
        assertEquals("OK", commands.set(name, "ann", lease));
        assertNull(commands.set(name, "bob", lease));

        failOver();

        // The first command may fail, because the failover resets the old connection.
        eventually("it has reconnected", () -> connection.async().ping().handle((pong, e) -> e == null)
                .toCompletableFuture().get());
        assertEquals("OK", commands.set(name, "bob", lease));
    }
}
