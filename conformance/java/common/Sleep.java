import java.util.Arrays;
import java.util.regex.Pattern;

/**
 * Tells when a Redisson waiter has gone to sleep. A test that releases a lock sooner proves nothing about
 * wake-ups, and a write lock's release wakes only those who already sleep, on any server.
 */
final class Sleep {
    /** Waiters sleep on a semaphore or a latch, or spin with naps. A reply is awaited in none of these. */
    private static final Pattern BED = Pattern.compile("concurrent\\.Semaphore|ReclosableLatch|Thread\\.sleep");

    private Sleep() {}

    static boolean isAsleep(Thread thread) {
        return Arrays.stream(thread.getStackTrace()).anyMatch(frame -> BED.matcher(frame.toString()).find())
                && thread.getState() == Thread.State.TIMED_WAITING;
    }
}
