import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.redisson.api.RStream;
import org.redisson.api.stream.StreamAddArgs;
import org.redisson.api.stream.StreamCreateGroupArgs;
import org.redisson.api.stream.StreamMessageId;
import org.redisson.api.stream.StreamReadArgs;
import org.redisson.api.stream.StreamReadGroupArgs;
import org.redisson.api.stream.StreamTrimArgs;

/** RStream. Redisson 4 moved the stream types to another package, so this test runs only on Redisson 4. */
class StreamTest extends TwoClients {
    private final RStream<String, String> mine = ALICE.getStream(name);
    private final RStream<String, String> theirs = BOB.getStream(name);

    private StreamMessageId add(String job) {
        return mine.add(StreamAddArgs.entry("job", job));
    }

    @Test
    void entriesAreAddedReadAndTrimmed() {
        StreamMessageId first = add("one");
        StreamMessageId second = add("two");
        assertEquals(Map.of(second, Map.of("job", "two")), theirs.read(StreamReadArgs.greaterThan(first)));
        assertEquals(1, mine.trim(StreamTrimArgs.maxLen(1).noLimit()));
        var info = theirs.getInfo();
        assertEquals(1, info.getLength());
        assertEquals(second, info.getFirstEntry().getId());
    }

    @Test
    void aWaitingConsumerGetsTheNextEntry() throws Exception {
        mine.createGroup(StreamCreateGroupArgs.name("workers").makeStream());
        var waitLong = StreamReadGroupArgs.neverDelivered().timeout(Duration.ofMillis(LONG_MS));
        var read = inBackground(() -> theirs.readGroup("workers", "bob", waitLong));
        eventually("the consumer has asked", () -> !mine.listConsumers("workers").isEmpty());
        StreamMessageId id = add("one");
        assertEquals(Map.of(id, Map.of("job", "one")), resultOf(read));
    }

    @Test
    void anUnacknowledgedEntryIsClaimedByAnotherConsumer() {
        mine.createGroup(StreamCreateGroupArgs.name("workers").makeStream());
        StreamMessageId done = add("one");
        StreamMessageId abandoned = add("two");
        assertEquals(2, mine.readGroup("workers", "alice", StreamReadGroupArgs.neverDelivered()).size());
        assertEquals(1, mine.ack("workers", done));
        var claimed = theirs.autoClaim("workers", "bob", 0, MILLISECONDS, StreamMessageId.MIN, 10);
        assertEquals(Set.of(abandoned), claimed.getMessages().keySet());
        assertEquals(Map.of("bob", 1L), mine.getPendingInfo("workers").getConsumerNames());
        assertEquals(List.of(1), mine.listGroups().stream().map(group -> group.getPending()).toList());
    }
}
