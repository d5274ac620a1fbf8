package dev.leasehold;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;

/**
 * The sandbox of the running test: where it listens, and the calls that control it. Any thread may use it.
 *
 * <p>With several nodes, a call goes to all of them and the address is the first one's. {@link #node} picks one.
 */
public final class Leasehold {
    private static final Duration PATIENCE = Duration.ofSeconds(30);

    private final Control control;
    /** The number of the node that calls go to, or null for all. */
    private final Integer node;

    Leasehold(Control control, Integer node) {
        this.control = control;
        this.node = node;
    }

    /** The URL for clients, such as {@code redis://127.0.0.1:40123}. It has the password, if there is one. */
    public String url() {
        return address().text("url");
    }

    /** The URL of each node. */
    public List<String> urls() {
        return control.ready.list("nodes", address -> address.text("url"));
    }

    public String host() {
        return address().text("host");
    }

    public int port() {
        return address().number("port").intValue();
    }

    /** The password that clients must give, or null. */
    public String password() {
        return control.ready.text("password");
    }

    /** The Sentinel's {@code host:port}, or null if there is none. */
    public String sentinelAddress() {
        return sentinel().map(it -> it.text("host") + ":" + it.number("port")).orElse(null);
    }

    /** The name by which the Sentinel knows the server, or null if there is no Sentinel. */
    public String masterName() {
        return sentinel().map(it -> it.text("master")).orElse(null);
    }

    /** One node alone. They are numbered from 1, as in findings. */
    public Leasehold node(int number) {
        if (number < 1 || number > urls().size()) {
            throw new IllegalArgumentException("there is no node " + number + "; the nodes are 1 to " + urls().size());
        }
        return new Leasehold(control, number);
    }

    /** Stops the clock, so that a slow machine ends no lease. */
    public void freeze() {
        call("SANDBOX.CLOCK", "FREEZE");
    }

    /** Lets the clock run on. */
    public void resume() {
        call("SANDBOX.CLOCK", "RESUME");
    }

    /** Moves the clock as if the application were paused: no lease is renewed meanwhile. */
    public void advance(Duration time) {
        call("SANDBOX.CLOCK", "ADVANCE", time.toMillis());
    }

    /** Moves the clock as if the work were slow: a lease that a watchdog renews is kept up meanwhile. */
    public void advanceRenewing(Duration time) {
        call("SANDBOX.CLOCK", "ADVANCE", time.toMillis(), "RENEWING");
    }

    /** Ends the lease of a key now. */
    public void expire(String key) {
        call("SANDBOX.EXPIRE", key);
    }

    /** Returns once that many clients wait for the lock, and fails the test if they do not within 30 seconds. */
    public void awaitWaiters(String key, int count) {
        awaitWaiters(key, count, PATIENCE);
    }

    /** Returns once that many clients wait for the lock, and fails the test if they do not in time. */
    public void awaitWaiters(String key, int count, Duration timeout) {
        if (call("SANDBOX.AWAIT", key, "WAITERS", count, "TIMEOUT", timeout.toMillis()).equals(0L)) {
            throw new AssertionError("fewer than " + count + " waited for " + key + " after " + timeout);
        }
    }

    /** Makes something go wrong, until the fault is used up or cleared, or the test ends. */
    public void inject(Fault fault) {
        call(fault.command());
    }

    public void clearFaults() {
        call("SANDBOX.FAULT", "CLEAR");
    }

    /** Saves the current data as the last that reached a replica. A failover goes back to it. */
    public void checkpoint() {
        call("SANDBOX.CHECKPOINT");
    }

    /** Restores the checkpoint's data, or empties the server if there is no checkpoint, and drops every connection. */
    public void failover() {
        call("SANDBOX.FAILOVER");
    }

    /** Drops every connection, and refuses new ones until a restart. */
    public void takeDown() {
        call("SANDBOX.STOP");
    }

    /** Stops the server if it is running, and starts it again on the same port with its data. */
    public void restart() {
        call("SANDBOX.RESTART");
    }

    /** Stops the server if it is running, and starts it again on the same port with no data. */
    public void restartEmpty() {
        call("SANDBOX.RESTART", "EMPTY");
    }

    /** What has happened to every lock in this test. */
    public List<LockEvent> history() {
        return Fields.list(call("SANDBOX.HISTORY"), LockEvent::new);
    }

    /** What has happened to one lock in this test. */
    public List<LockEvent> history(String key) {
        return Fields.list(call("SANDBOX.HISTORY", key), LockEvent::new);
    }

    /** The findings, if the test ended now. They still fail the test, unless it calls {@link #expect}. */
    public List<Finding> findings() {
        return Fields.list(call("SANDBOX.FINDINGS"), Finding::new);
    }

    /** What is only suspicious. A hint fails no test. */
    public List<Finding> hints() {
        List<Finding> all = Fields.list(call("SANDBOX.FINDINGS", "ALL"), Finding::new);
        return all.stream().filter(Finding::isHint).collect(Collectors.toList());
    }

    /** Requires a finding of this kind, such as {@code expired-while-held}. Such findings no longer fail the test. */
    public void expect(String kind) {
        call("TEST.EXPECT", kind);
    }

    /** As {@link #expect(String)}, for one key. */
    public void expect(String kind, String key) {
        call("TEST.EXPECT", kind, key);
    }

    /** Reports nothing in this test about the keys that match. */
    public void ignore(String glob) {
        call("SANDBOX.IGNORE", glob);
    }

    /** Reports nothing of one kind in this test about the keys that match. */
    public void ignore(String glob, String kind) {
        call("SANDBOX.IGNORE", glob, "KIND", kind);
    }

    /** The history and the findings of this test, as an HTML page. */
    public String timeline() {
        return (String) call("TEST.TIMELINE");
    }

    @Override
    public String toString() {
        return "leasehold at " + host() + ":" + port();
    }

    private Fields address() {
        return control.ready.list("nodes", address -> address).get(node == null ? 0 : node - 1);
    }

    private Optional<Fields> sentinel() {
        return Optional.ofNullable(control.ready.get("sentinel")).map(Fields::new);
    }

    private Object call(Object... command) {
        return control.callNode(node, command);
    }
}
