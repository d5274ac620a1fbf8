package dev.leasehold;

import java.time.Duration;

/** One thing that happened to a lock. */
public final class LockEvent {
    private final Fields fields;

    LockEvent(Fields fields) {
        this.fields = fields;
    }

    /** What happened, such as {@code acquired}, {@code refused} or {@code expired}. */
    public String event() {
        return fields.text("event");
    }

    public String key() {
        return fields.text("key");
    }

    /** The value that identifies who held the lock or asked for it. */
    public String owner() {
        return fields.text("owner");
    }

    /** The name of the owner's connection. */
    public String client() {
        return fields.text("client");
    }

    /** The name of the owner's thread, or null if it is not known. */
    public String thread() {
        return fields.text("thread");
    }

    /** The file and line that asked for the lock, or null if they are not known. */
    public String location() {
        return fields.text("location");
    }

    /** When it happened, from the start of the test, on the sandbox's clock. */
    public Duration time() {
        return fields.duration("time");
    }

    /** The lease that was set, or null if none was. */
    public Duration lease() {
        return fields.duration("lease");
    }

    /** The node on which it happened, from 1. */
    public int node() {
        return fields.number("node").intValue();
    }

    /** The event as a sentence. */
    @Override
    public String toString() {
        return fields.text("text");
    }
}
