import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import java.util.List;

/** The base of tests that run under {@code leasehold sandbox --sentinel --password}, which sets these variables. */
abstract class SentinelSupport extends Support {
    static final String SERVICE = System.getenv("REDIS_SENTINEL_MASTER");
    static final String PASSWORD = System.getenv("REDIS_PASSWORD");
    static final List<String> SENTINELS = List.of(System.getenv("REDIS_SENTINELS").split(","));

    static void failOver() throws IOException {
        URI sandbox = URI.create(URLS.get(0));
        try (var socket = new Socket(sandbox.getHost(), sandbox.getPort())) {
            socket.getOutputStream().write(("AUTH " + PASSWORD + "\r\nSANDBOX.FAILOVER\r\n").getBytes(UTF_8));
            assertEquals("+OK\r\n+OK\r\n", new String(socket.getInputStream().readNBytes(10), UTF_8));
        }
    }
}
