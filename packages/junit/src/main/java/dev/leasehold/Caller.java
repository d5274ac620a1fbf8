package dev.leasehold;

import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;
import java.lang.management.ThreadMXBean;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * The thread that is asking for a lock, and the application's line that asked.
 *
 * <p>The sandbox asks this process who sent a lock request, and holds back its reply until it has the answer. The
 * thread is therefore still inside the client's call, and its stack shows the line. No agent or wrapper around the
 * client is needed.
 */
final class Caller {
    private static final Caller UNKNOWN = new Caller(null, null);

    /** A frame of a blocking call that takes or releases one of Redisson's locks. */
    private static final Pattern REDISSON_LOCK = Pattern.compile("org\\.redisson\\..*\\.(lock|tryLock|unlock)\\w*");

    /** A frame of a blocking call with which other libraries take a lock. */
    private static final Pattern SET_OR_SCRIPT = Pattern.compile(
            "(org\\.springframework\\.data\\.redis|redis\\.clients|com\\.sun\\.proxy|jdk\\.proxy\\d+)\\..*"
                    + "\\.(?i:set|setNX|setIfAbsent|eval|evalSha)");

    /** The packages whose frames are not the application's. */
    private static final Pattern LIBRARY = Pattern.compile("(java|javax|jdk|sun|com\\.sun|kotlin|scala|reactor"
            + "|io\\.netty|io\\.lettuce|io\\.micrometer|redis\\.clients|net\\.javacrumbs"
            + "|org\\.redisson|org\\.springframework|org\\.apache)\\..*");

    final String thread;
    final String location;

    private Caller(String thread, String location) {
        this.thread = thread;
        this.location = location;
    }

    /**
     * Finds the caller. Redisson's requests have the thread's id. For other libraries {@code threadId} is null, and
     * the caller is known only if exactly one thread is in a call that matches {@link #SET_OR_SCRIPT}.
     */
    static Caller find(Long threadId) {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long[] ids = threadId == null || threadId <= 0 ? threads.getAllThreadIds() : new long[] {threadId};
        Pattern call = threadId == null ? SET_OR_SCRIPT : REDISSON_LOCK;
        List<Caller> callers = Arrays.stream(threads.getThreadInfo(ids, Integer.MAX_VALUE))
                .filter(Objects::nonNull)
                .map(thread -> inCall(thread, call))
                .filter(caller -> caller != UNKNOWN)
                .collect(Collectors.toList());
        return callers.size() == 1 ? callers.get(0) : UNKNOWN;
    }

    private static Caller inCall(ThreadInfo thread, Pattern call) {
        boolean isInCall = false;
        for (StackTraceElement frame : thread.getStackTrace()) {
            String method = frame.getClassName() + "." + frame.getMethodName();
            if (call.matcher(method).matches()) {
                isInCall = true;
            } else if (frame.getLineNumber() > 0 && !LIBRARY.matcher(method).matches()) {
                String location = frame.getFileName() + ":" + frame.getLineNumber();
                return isInCall ? new Caller(thread.getThreadName(), location) : UNKNOWN;
            }
        }
        return isInCall ? new Caller(thread.getThreadName(), null) : UNKNOWN;
    }
}
