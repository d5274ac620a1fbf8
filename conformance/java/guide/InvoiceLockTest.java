import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** The JUnit example of docs/testing.md. */
class InvoiceLockTest {
    final URI url = URI.create(System.getenv("REDIS_URL"));
    RedissonClient redisson;

    /** Sends a SANDBOX command, and returns the text of its reply. */
    String sandbox(String command) throws IOException {
        try (var socket = new Socket(url.getHost(), url.getPort())) {
            socket.getOutputStream().write(("SANDBOX." + command + "\nQUIT\n").getBytes(UTF_8));
            String replies = new String(socket.getInputStream().readAllBytes(), UTF_8);
            assertFalse(replies.startsWith("-"), replies);
            return replies.substring(0, replies.lastIndexOf("\r\n+OK"));
        }
    }

    @BeforeEach
    void connect() throws IOException {
        sandbox("RESET");
        var config = new Config();
        config.useSingleServer().setAddress(url.toString());
        redisson = Redisson.create(config);
    }

    @AfterEach
    void disconnect() {
        redisson.shutdown();
    }

    @Test
    void aGivenLeaseIsNeverRenewed() throws IOException {
        RLock lock = redisson.getLock("invoice:42");
        lock.lock(60, SECONDS);
        sandbox("CLOCK ADVANCE 61000");
        assertThrows(IllegalMonitorStateException.class, lock::unlock);
        assertTrue(sandbox("FINDINGS").contains("expired-while-held"));
    }

    @Test
    void aReleaseWakesTheWaiter() throws Exception {
        RLock lock = redisson.getLock("invoice:42");
        lock.lock();
        var waiter = new Thread(() -> {
            lock.lock();
            lock.unlock();
        });
        waiter.start();
        assertEquals(":1", sandbox("AWAIT invoice:42 WAITERS 1 TIMEOUT 30000"));
        lock.unlock();
        waiter.join();
        assertEquals("*0", sandbox("FINDINGS"));
    }
}
