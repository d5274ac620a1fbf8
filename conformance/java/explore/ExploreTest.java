import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import java.net.URI;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;

/** Explores each of the {@link Programs} inside this JVM, through SANDBOX.EXPLORE. */
class ExploreTest {
    private static final int REPEATS = Integer.parseInt(System.getenv().getOrDefault("REPEATS", "1"));

    /** A lost reply costs Redisson three seconds, so the programs run side by side, each on a sandbox of its own. */
    private static final BlockingQueue<String> IDLE_SANDBOXES = new LinkedBlockingQueue<>(Support.URLS);

    /** Makes a test of each program's correct form, and another of its bug if it has one. */
    @TestFactory
    Stream<DynamicTest> programs() {
        return Programs.ALL.stream().flatMap(program -> {
            var correct = dynamicTest(program.name() + " (correct)", () -> check(program, true, Set.of()));
            // An old Redisson resends an acquire by itself, and that hides the program's own retry.
            boolean isBugHidden = Boolean.getBoolean("resends") && program.name().equals("lock-is-retried");
            if (program.finding().equals("none") || isBugHidden) {
                return Stream.of(correct);
            }
            Set<Object> findings = Set.of(program.finding());
            return Stream.of(correct, dynamicTest(program.name() + " (bug)", () -> check(program, false, findings)));
        });
    }

    private static void check(Programs.Program program, boolean fixed, Set<Object> expected) throws Exception {
        String url = IDLE_SANDBOXES.take();
        try {
            for (int repeat = 0; repeat < REPEATS; repeat++) {
                List<List<?>> results = explore(program, fixed, URI.create(url));
                var found = new HashSet<Object>();
                for (List<?> result : results) {
                    assertNotEquals("not-reached", field(result, "outcome"), results::toString);
                    ((List<?>) field(result, "findings")).forEach(finding -> found.add(field(finding, "kind")));
                }
                assertEquals(expected, found, results::toString);
            }
        } finally {
            IDLE_SANDBOXES.add(url);
        }
    }

    private static List<List<?>> explore(Programs.Program program, boolean fixed, URI sandbox) throws Exception {
        var results = new ArrayList<List<?>>();
        Sandbox.send(sandbox, "RESET");
        // WAIT is how long the rival keeps the lock. Some correct programs wait until it leaves, so their WAIT is
        // short. To bring out a bug, the rival must still be there however slow the machine is.
        Sandbox.send(sandbox, "EXPLORE RECORD WAIT " + (fixed ? 1500 : Support.PATIENCE_MS));
        program.run(sandbox.toString(), fixed);
        results.add((List<?>) Sandbox.send(sandbox, "EXPLORE FINISH"));
        for (Object trial : (List<?>) Sandbox.send(sandbox, "EXPLORE TRIALS")) {
            Sandbox.send(sandbox, "RESET");
            Sandbox.send(sandbox, "EXPLORE BEGIN " + field(trial, "id"));
            try {
                program.run(sandbox.toString(), fixed);
            } catch (RuntimeException failure) {
                // A program may rightly fail in a trial.
            }
            results.add((List<?>) Sandbox.send(sandbox, "EXPLORE FINISH"));
        }
        Sandbox.send(sandbox, "RESET");
        return results;
    }

    /** Reads a map that has arrived as a flat list of names and values. */
    private static Object field(Object map, String name) {
        List<?> entries = (List<?>) map;
        return entries.get(entries.indexOf(name) + 1);
    }
}
