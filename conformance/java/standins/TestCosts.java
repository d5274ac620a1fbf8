package dev.leasehold;

import com.github.fppt.jedismock.RedisServer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.List;

/**
 * For the benchmarks: prints the milliseconds that a test server takes to start and run one test, and then the mean
 * milliseconds of a further test. A test takes a lock and releases it. leasehold is reset before each test and checked
 * for findings after it. The other servers get FLUSHALL.
 */
public final class TestCosts {
    private static final int TESTS = 200;

    private static Sandbox sandbox;
    private static AutoCloseable server = () -> {};
    private static Socket socket;
    private static BufferedReader replies;

    private TestCosts() {}

    public static void main(String[] arguments) throws Exception {
        long start = System.nanoTime();
        socket = new Socket(InetAddress.getLoopbackAddress(), start(arguments[0]));
        replies = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
        test();
        long firstTestEnd = System.nanoTime();
        for (int i = 0; i < TESTS; i++) {
            test();
        }
        System.out.println((firstTestEnd - start) / 1e6 + " " + (System.nanoTime() - firstTestEnd) / 1e6 / TESTS);
        server.close();
        System.exit(0);
    }

    /** Returns the port. */
    private static int start(String name) throws IOException {
        if (name.equals("leasehold")) {
            sandbox = new Sandbox(List.of());
            return sandbox.server.port();
        } else if (name.equals("jedis-mock")) {
            return RedisServer.newRedisServer(0, InetAddress.getLoopbackAddress()).start().getBindPort();
        }
        int port;
        try (var free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            port = free.getLocalPort();
        }
        if (name.equals("embedded-redis")) {
            var embedded = redis.embedded.RedisServer.newRedisServer().bind("127.0.0.1").port(port);
            var running = embedded.setting("save \"\"").build();
            running.start();
            server = running::stop;
        } else {
            String program = System.getenv("REDIS_SERVER");
            var process = new ProcessBuilder(program, "--bind", "127.0.0.1", "--port", "" + port, "--save", "").start();
            server = process::destroy;
            process.inputReader().lines().filter(line -> line.contains("Ready to accept")).findFirst().orElseThrow();
        }
        return port;
    }

    private static void test() throws IOException {
        if (sandbox == null) {
            expect("+OK", "FLUSHALL");
        } else {
            sandbox.enter();
            sandbox.begin("test", null, null);
        }
        expect("+OK", "SET", "invoice:42", "3f2b8c1e-9d4a-4c6b-8e7f-0a1b2c3d4e5f", "NX", "PX", "30000");
        expect(":1", "DEL", "invoice:42");
        if (sandbox != null) {
            sandbox.leave();
        }
    }

    private static void expect(String reply, String... command) throws IOException {
        var request = new StringBuilder("*").append(command.length).append("\r\n");
        for (String word : command) {
            request.append('$').append(word.length()).append("\r\n").append(word).append("\r\n");
        }
        socket.getOutputStream().write(request.toString().getBytes(StandardCharsets.UTF_8));
        if (!reply.equals(replies.readLine())) {
            throw new AssertionError("a wrong reply to " + command[0]);
        }
    }
}
