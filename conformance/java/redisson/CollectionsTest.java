import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.redisson.api.RBloomFilter;
import org.redisson.api.RHyperLogLog;
import org.redisson.api.RScoredSortedSet;
import org.redisson.api.RSet;
import org.redisson.api.SortOrder;
import org.redisson.client.codec.IntegerCodec;

/** The objects that need set algebra, sorting, bitmaps, HyperLogLog or streams. */
class CollectionsTest extends TwoClients {
    private RSet<Integer> set(String prefix, Integer... members) {
        RSet<Integer> set = ALICE.getSet(tagged(prefix), IntegerCodec.INSTANCE);
        set.addAll(List.of(members));
        return set;
    }

    private RScoredSortedSet<String> scored(String prefix, Map<String, Double> members) {
        RScoredSortedSet<String> set = ALICE.getScoredSortedSet(tagged(prefix));
        set.addAll(members);
        return set;
    }

    @Test
    void setsAreComparedAndCombined() {
        RSet<Integer> low = set("low", 1, 2, 3);
        String high = set("high", 3, 4).getName();
        assertTrue(low.containsAll(List.of(1, 3)));
        assertFalse(low.containsAll(List.of(1, 4)));
        assertEquals(Set.of(1, 2, 3, 4), low.readUnion(high));
        assertEquals(Set.of(3), low.readIntersection(high));
        assertEquals(Set.of(1, 2), low.readDiff(high));
        assertEquals(1, low.countIntersection(high));
        assertEquals(4, set("both", 9).union(low.getName(), high));
        assertTrue(low.retainAll(List.of(2, 3, 7)));
        assertEquals(Set.of(2, 3), low.readAll());
    }

    @Test
    void aSetIsSorted() {
        assertEquals(List.of(30, 4, 1), new ArrayList<>(set("set", 4, 30, 1).readSort(SortOrder.DESC)));
    }

    @Test
    void scoredSetsAreCombinedWithWeights() {
        RScoredSortedSet<String> first = scored("first", Map.of("a", 1.0, "b", 2.0));
        String second = scored("second", Map.of("b", 10.0, "c", 0.5)).getName();
        assertEquals(List.of("c", "a", "b"), new ArrayList<>(first.readUnion(second)));
        assertEquals(List.of("a"), new ArrayList<>(first.readDiff(second)));
        RScoredSortedSet<String> both = BOB.getScoredSortedSet(name);
        assertEquals(1, both.intersection(Map.of(first.getName(), 3.0, second, 2.0)));
        assertEquals(26.0, both.getScore("b"));
    }

    @Test
    void aLexicalSetHasRanges() {
        var words = ALICE.getLexSortedSet(name);
        words.addAll(List.of("pear", "apple", "fig", "date"));
        // Each boolean says whether the bound before it is included.
        assertEquals(List.of("date", "fig"), new ArrayList<>(words.range("apple", false, "fig", true)));
        assertEquals(2, words.removeRangeHead("date", true));
    }

    @Test
    void aBloomFilterKnowsWhatWasAdded() {
        RBloomFilter<String> mine = ALICE.getBloomFilter(name);
        assertTrue(mine.tryInit(100_000, 0.0001));
        assertTrue(mine.add("seen"));
        assertFalse(mine.add("seen"));
        RBloomFilter<String> theirs = BOB.getBloomFilter(name);
        assertTrue(theirs.contains("seen"));
        assertFalse(theirs.contains("unseen"));
        assertEquals(1, theirs.count());
    }

    @Test
    void bitsAreSetCountedAndCombined() throws Exception {
        var bits = ALICE.getBitSet(name);
        bits.set(3, 8);
        assertTrue(bits.get(7));
        assertEquals(5, bits.cardinality());
        assertEquals(8, bits.length());
        var mask = BOB.getBitSet(tagged("mask"));
        mask.set(4);
        mask.set(20);
        resultOf(bits.xorAsync(mask.getName()));
        assertEquals("{3, 5, 6, 7, 20}", bits.asBitSet().toString());
        int width = 12;
        int offset = 100;
        assertEquals(0, bits.setSigned(width, offset, -5));
        assertEquals(-2, bits.incrementAndGetSigned(width, offset, 3));
    }

    @Test
    void aHyperLogLogEstimatesItsCount() {
        RHyperLogLog<Integer> visitors = ALICE.getHyperLogLog(name);
        visitors.addAll(IntStream.range(0, 5000).boxed().toList());
        RHyperLogLog<Integer> others = BOB.getHyperLogLog(tagged("others"));
        others.addAll(IntStream.range(4000, 6000).boxed().toList());
        assertEquals(5000, visitors.count(), 150);
        visitors.mergeWith(others.getName());
        assertEquals(6000, visitors.count(), 180);
    }

    @Test
    void aReliableTopicDeliversEveryMessageInOrder() throws Exception {
        var heard = new CopyOnWriteArrayList<String>();
        var topic = BOB.getReliableTopic(name);
        topic.addListener(String.class, (channel, message) -> heard.add(message));
        List<String> sent = List.of("one", "two", "three");
        sent.forEach(ALICE.getReliableTopic(name)::publish);
        eventually("every message is heard", () -> heard.size() == sent.size());
        assertEquals(sent, heard);
        topic.removeAllListeners();
    }
}
