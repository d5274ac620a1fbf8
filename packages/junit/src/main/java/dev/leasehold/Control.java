package dev.leasehold;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;

/**
 * A {@code leasehold sandbox --control} process, and the lines of JSON that pass through its standard streams. The
 * process ends when its input closes, so it never outlives this JVM.
 */
final class Control {
    private static final Fields ENDED = Json.parse(Json.object("error", "the sandbox's process has ended"));

    /** The first line of output, which says where the sandbox listens. */
    final Fields ready;

    private final OutputStream input;
    private final BufferedReader output;
    private final AtomicLong lastId = new AtomicLong();
    private final Map<Long, CompletableFuture<Fields>> unanswered = new ConcurrentHashMap<>();
    private volatile boolean ended;

    Control(List<String> options) {
        List<String> command = new ArrayList<>(Arrays.asList(Binary.path(), "sandbox", "--control"));
        command.addAll(options);
        try {
            Process process = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT).start();
            input = process.getOutputStream();
            output = new BufferedReader(new InputStreamReader(process.getInputStream(), UTF_8));
            String line = output.readLine();
            if (line == null) {
                throw new IOException("it ended at once, and its message is on standard error");
            }
            ready = Json.parse(line);
        } catch (IOException error) {
            throw new UncheckedIOException("cannot start " + command + ": " + error.getMessage(), error);
        }
        Thread reader = new Thread(this::readOutput, "leasehold-control");
        reader.setDaemon(true);
        reader.start();
        // From now on the sandbox asks which thread and line of code made each request for a lock.
        call("TEST.LOCATE");
    }

    Object call(Object... command) {
        return callNode(null, command);
    }

    /** Runs a command on one node, or on all if the node is null, and returns its result. */
    Object callNode(Integer node, Object... command) {
        long id = lastId.incrementAndGet();
        CompletableFuture<Fields> answer = new CompletableFuture<>();
        unanswered.put(id, answer);
        boolean sent = !ended && send(Json.object("id", id, "node", node, "command", command));
        // An interrupt does not end the wait, because a test that was interrupted must still be checked.
        Fields reply = sent ? answer.join() : ENDED;
        unanswered.remove(id);
        if (reply.text("error") != null) {
            throw new IllegalStateException(command[0] + ": " + reply.text("error"));
        }
        return reply.get("result");
    }

    /** Returns false if the process has ended. */
    private synchronized boolean send(String line) {
        try {
            input.write((line + "\n").getBytes(UTF_8));
            input.flush();
            return true;
        } catch (IOException closed) {
            return false;
        }
    }

    private void readOutput() {
        try {
            output.lines().map(Json::parse).forEach(this::receive);
        } finally {
            ended = true;
            unanswered.values().forEach(answer -> answer.complete(ENDED));
        }
    }

    /** A message is either the answer to a command, or a question about which code is taking a lock. */
    private void receive(Fields message) {
        if (message.get("locate") == null) {
            unanswered.get(message.number("id")).complete(message);
            return;
        }
        Caller caller = Caller.find(message.number("thread_id"));
        send(Json.object("located", message.get("locate"), "thread", caller.thread, "location", caller.location));
    }
}
