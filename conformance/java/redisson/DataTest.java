import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.redisson.api.BatchOptions;
import org.redisson.api.RBlockingQueue;
import org.redisson.api.RBucket;
import org.redisson.api.RMap;
import org.redisson.api.RMapCache;
import org.redisson.api.map.event.EntryCreatedListener;

/** The objects that applications keep beside their locks, with the default binary codec. */
class DataTest extends TwoClients {
    @Test
    void aBucketIsComparedAndSwapped() {
        RBucket<String> mine = ALICE.getBucket(name);
        RBucket<String> theirs = BOB.getBucket(name);
        assertTrue(mine.setIfAbsent("one"));
        assertFalse(theirs.setIfAbsent("other"));
        assertFalse(theirs.compareAndSet("other", "two"));
        assertTrue(theirs.compareAndSet("one", "two"));
        assertEquals("two", mine.getAndSet("three"));
        assertEquals("three", theirs.getAndDelete());
        assertFalse(mine.isExists());
    }

    @Test
    void aBucketExpires() throws Exception {
        long start = System.nanoTime();
        ALICE.getBucket(name).set("brief", SHORT_MS, MILLISECONDS);
        eventually("the value is gone", () -> BOB.getBucket(name).get() == null);
        assertTookAtLeast(SHORT_MS, start);
    }

    @Test
    void anAtomicLongCountsForAllClients() {
        var mine = ALICE.getAtomicLong(name);
        var theirs = BOB.getAtomicLong(name);
        assertEquals(1, mine.incrementAndGet());
        assertEquals(1, theirs.getAndAdd(41));
        assertFalse(mine.compareAndSet(1, 7));
        assertTrue(mine.compareAndSet(42, Long.MAX_VALUE));
        assertEquals(Long.MAX_VALUE - 1, theirs.decrementAndGet());
    }

    @Test
    void aMapIsSharedByAllClients() {
        RMap<String, String> mine = ALICE.getMap(name);
        RMap<String, String> theirs = BOB.getMap(name);
        assertNull(mine.put("a", "1"));
        assertEquals("1", theirs.putIfAbsent("a", "2"));
        assertTrue(theirs.fastPut("b", "2"));
        assertTrue(mine.replace("b", "2", "3"));
        assertEquals("1!", theirs.compute("a", (key, value) -> value + "!"));
        assertEquals(Map.of("a", "1!"), mine.getAll(Set.of("a", "absent")));
        assertTrue(mine.containsValue("3"));
        assertEquals("3", theirs.remove("b"));
        assertEquals(Map.of("a", "1!"), mine.readAllMap());
    }

    @Test
    void iteratingALargeMapVisitsEveryEntry() {
        Map<Integer, Integer> squares = IntStream.range(0, 700).boxed().collect(Collectors.toMap(n -> n, n -> n * n));
        ALICE.<Integer, Integer>getMap(name).putAll(squares);
        var seen = new HashMap<Integer, Integer>();
        BOB.<Integer, Integer>getMap(name).entrySet().forEach(entry -> seen.put(entry.getKey(), entry.getValue()));
        assertEquals(squares, seen);
    }

    @Test
    void mapCacheEntriesExpireOneByOne() throws Exception {
        RMapCache<String, String> mine = ALICE.getMapCache(name);
        RMapCache<String, String> theirs = BOB.getMapCache(name);
        mine.put("lasting", "1", LONG_MS, MILLISECONDS);
        long start = System.nanoTime();
        mine.put("brief", "2", SHORT_MS, MILLISECONDS);

        eventually("the entry is gone", () -> theirs.get("brief") == null);
        assertTookAtLeast(SHORT_MS, start);
        assertEquals(Map.of("lasting", "1"), theirs.readAllMap());
        assertTrue(theirs.remainTimeToLive("lasting") > SHORT_MS);
    }

    /** Lua's struct library packs the event, and Redisson takes the word size from the server's INFO. */
    @Test
    void aMapCacheListenerHearsOfNewEntries() throws Exception {
        var heard = new CompletableFuture<String>();
        EntryCreatedListener<String, String> listener = event -> heard.complete(event.getKey() + event.getValue());
        BOB.getMapCache(name).addListener(listener);
        ALICE.getMapCache(name).put("key=", "value", LONG_MS, MILLISECONDS);
        assertEquals("key=value", resultOf(heard));
    }

    @Test
    void aTopicDeliversWhileSomeoneListens() throws Exception {
        var heard = new LinkedBlockingQueue<String>();
        var theirs = BOB.getTopic(name);
        int listener = theirs.addListener(String.class, (channel, message) -> heard.add(message));
        for (String message : List.of("first", "second")) {
            assertEquals(1, ALICE.getTopic(name).publish(message));
            assertEquals(message, heard.poll(PATIENCE_MS, MILLISECONDS));
        }

        theirs.removeListener(listener);
        eventually("nobody listens", () -> ALICE.getTopic(name).publish("unheard") == 0);
    }

    @Test
    void aPatternTopicHearsMatchingChannels() throws Exception {
        var heard = new CompletableFuture<String>();
        BOB.getPatternTopic(name + ".*")
                .addListener(String.class, (pattern, channel, message) -> heard.complete(channel + message));
        ALICE.getTopic(name + ".news").publish("!");
        assertEquals(name + ".news!", resultOf(heard));
    }

    @Test
    void aBlockingQueueWaitsForAnItem() throws Exception {
        RBlockingQueue<String> producer = ALICE.getBlockingQueue(name);
        RBlockingQueue<String> consumer = BOB.getBlockingQueue(name);
        var taken = inBackground(consumer::take);
        long start = System.nanoTime();
        assertNull(producer.poll(1_000, MILLISECONDS));
        assertTookAtLeast(1_000, start);
        assertFalse(taken.isDone());

        producer.addAll(List.of("a", "b", "c"));
        assertEquals("a", resultOf(taken));
        assertEquals(List.of("b", "c"), consumer.poll(5));
    }

    @Test
    void anAtomicBatchRunsAsOneTransaction() {
        var options = BatchOptions.defaults().executionMode(BatchOptions.ExecutionMode.IN_MEMORY_ATOMIC);
        var batch = ALICE.createBatch(options);
        batch.getAtomicLong(name).addAndGetAsync(40);
        batch.getAtomicLong(name).addAndGetAsync(2);
        assertEquals(List.of(40L, 42L), batch.execute().getResponses());
        assertEquals(42, BOB.getAtomicLong(name).get());
    }

    @Test
    void anAtomicBatchCanSkipItsResults() {
        var options = BatchOptions.defaults().executionMode(BatchOptions.ExecutionMode.REDIS_WRITE_ATOMIC).skipResult();
        var batch = ALICE.createBatch(options);
        batch.getBucket(name).setAsync("written");
        batch.execute();
        assertEquals("written", BOB.getBucket(name).get());
    }
}
