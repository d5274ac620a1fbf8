import java.util.Arrays;
import java.util.regex.Pattern;

/**
 * Tells when a Redisson waiter has gone to sleep. A test that releases a lock sooner proves nothing about
 * wake-ups. Also, on any server, a write lock's release wakes only the waiters that are already asleep.
 */
final class Sleep {
    /**
     * A waiter sleeps on a semaphore, on a latch or, for a spin lock, in Thread.sleep. A thread that is only
     * waiting for the server's reply has none of these frames on its stack.
     */
    private static final Pattern SLEEP_FRAME =
            Pattern.compile("concurrent\\.Semaphore|ReclosableLatch|Thread\\.sleep");

    private Sleep() {}

    static boolean isAsleep(Thread thread) {
        return Arrays.stream(thread.getStackTrace())
                        .anyMatch(frame -> SLEEP_FRAME.matcher(frame.toString()).find())
                && thread.getState() == Thread.State.TIMED_WAITING;
    }
}
