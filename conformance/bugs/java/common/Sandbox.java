import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.toSet;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;

/** Controls the sandbox, over connections that the application under test does not use. */
final class Sandbox {
    static final URI URL = URI.create(Support.URLS.get(0));

    private Sandbox() {}

    /** Empties the sandbox and stops its clock, so that a busy machine ends no lease. */
    static void reset() {
        send("RESET");
        send("CLOCK FREEZE");
    }

    /** Simulates slow work: time passes, and the leases that a watchdog renews do not expire. */
    static void work(int seconds) {
        send("CLOCK ADVANCE " + seconds * 1000 + " RENEWING");
    }

    /** Simulates a paused process: time passes, and nothing is renewed. */
    static void pause(int seconds) {
        send("CLOCK ADVANCE " + seconds * 1000);
    }

    static void awaitWaiter(String lock) {
        assertEquals("1", send("AWAIT " + lock + " WAITERS 1 TIMEOUT " + Support.PATIENCE_MS), "waiters of " + lock);
    }

    static void assertNoFinding() {
        var report = report();
        assertEquals(Set.of(), report.kinds("finding"), report::toString);
    }

    static Report report() {
        return new Report(((List<?>) send("FINDINGS ALL")).stream().<List<?>>map(entry -> (List<?>) entry).toList());
    }

    /** The findings and hints. Each is a list in which a field's name is followed by its value. */
    record Report(List<List<?>> entries) {
        Set<Object> kinds(String severity) {
            return entries.stream()
                    .filter(entry -> field(entry, "severity").equals(severity))
                    .map(entry -> field(entry, "kind"))
                    .collect(toSet());
        }

        @Override
        public String toString() {
            return entries.stream()
                    .map(entry -> field(entry, "severity") + " " + field(entry, "kind") + ": " + field(entry, "text"))
                    .collect(joining("\n", "[", "]"));
        }

        private static Object field(List<?> entry, String name) {
            return entry.get(entry.indexOf(name) + 1);
        }
    }

    /** Sends a SANDBOX command, and returns its reply as a string or as nested lists of strings. */
    static Object send(String command) {
        return send(URL, command);
    }

    static Object send(URI sandbox, String command) {
        try (var socket = new Socket(sandbox.getHost(), sandbox.getPort())) {
            socket.getOutputStream().write(("SANDBOX." + command + "\r\n").getBytes(UTF_8));
            return read(new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8)));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Reads one reply. The sandbox's replies to these tests have no line breaks inside a string. */
    private static Object read(BufferedReader replies) throws IOException {
        String line = replies.readLine();
        String rest = line.substring(1);
        return switch (line.charAt(0)) {
            case '-' -> throw new AssertionError(rest);
            case '$' -> rest.equals("-1") ? "" : replies.readLine();
            case '*' -> {
                var items = new ArrayList<Object>();
                while (items.size() < Integer.parseInt(rest)) {
                    items.add(read(replies));
                }
                yield items;
            }
            default -> rest;
        };
    }
}
