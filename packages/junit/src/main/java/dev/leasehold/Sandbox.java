package dev.leasehold;

import java.util.List;
import java.util.concurrent.locks.ReentrantLock;
import org.junit.jupiter.api.Assumptions;

/**
 * A sandbox's process, which serves one test at a time.
 *
 * <p>A test is between {@link #enter} and {@link #leave}. Those calls nest, because both JUnit's extension and
 * Spring's listener make them, in an order that depends on the order of the annotations. The outermost
 * {@code leave} checks the test, so that a lock which is released when a transaction ends counts as released.
 *
 * <p>A <i>set-up</i> is a saved copy of the sandbox's data that tests can start from. It is known by its id.
 */
final class Sandbox {
    /** The id of the set-up that has no data. */
    private static final long EMPTY = 0;

    final List<String> options;
    final Leasehold server;
    /** Held by the thread whose test uses the sandbox. */
    final ReentrantLock turn = new ReentrantLock(true);

    private final Control control;
    /** How many calls of {@link #enter} have had no matching {@link #leave} yet. */
    private int depth;
    /** The name of the test that has begun and has not been checked, or null. */
    private String test;
    /** The set-up that tests start from, unless their class has its own. It is null while an application starts. */
    private volatile Long applicationSetUp = EMPTY;

    Sandbox(List<String> options) {
        this.options = options;
        control = new Control(options);
        server = new Leasehold(control, null);
    }

    /** Empties the sandbox for an application that is about to start. Tests start from the data that it writes. */
    void startApplication() {
        control.call("TEST.BEGIN", EMPTY);
        applicationSetUp = null;
    }

    /** Waits until no other test uses the sandbox. */
    void enter() {
        turn.lock();
        depth++;
    }

    /** If an application has just started, saves its data as the set-up that tests start from. */
    void applicationStarted() {
        if (applicationSetUp == null) {
            applicationSetUp = saveSetUp();
        }
    }

    /** Saves the present data as a set-up, and returns its id. */
    long saveSetUp() {
        return (Long) control.call("TEST.SAVE");
    }

    /**
     * Resets the sandbox.
     *
     * @param name the test to check on leaving, or null for code that is not checked
     * @param classSetUp the set-up to start from, or null for the application's
     * @param run "first-run" or a trial's id, or null if the test is not being explored
     */
    void begin(String name, Long classSetUp, String run) {
        applicationStarted();
        Long setUp = classSetUp == null ? applicationSetUp : classSetUp;
        control.call(run == null ? new Object[] {"TEST.BEGIN", setUp} : new Object[] {"TEST.BEGIN", setUp, run});
        test = name;
    }

    /** The ids of the trials that the explorer has planned from the test's first run. */
    List<?> trials() {
        return (List<?>) control.call("TEST.TRIALS");
    }

    /**
     * Throws an {@link AssertionError} if this ends a test that has findings, and skips a trial that
     * showed nothing.
     */
    void leave() {
        try {
            if (--depth == 0 && test != null) {
                String name = test;
                test = null;
                Fields verdict = new Fields(control.call("TEST.END", Binary.FOLDER.toString(), name));
                if (verdict.text("notice") != null) {
                    System.err.println("leasehold: " + verdict.text("notice"));
                }
                if (verdict.text("failure") != null) {
                    throw new AssertionError(verdict.text("failure"));
                }
                Assumptions.assumeTrue(verdict.text("skipped") == null, verdict.text("skipped"));
            }
        } finally {
            turn.unlock();
        }
    }
}
