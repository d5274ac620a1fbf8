import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.junit.jupiter.api.Test;
import org.redisson.RedissonRedLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

/** The multi-lock over three names, and RedLock over three servers. */
class CompositeLockTest extends TwoClients {
    private static final List<RedissonClient> NODES =
            List.of(ALICE, connect(URLS.get(1), LONG_MS), connect(URLS.get(2), LONG_MS));

    private RLock multiLock(RedissonClient client) {
        return client.getMultiLock(client.getLock(name + 1), client.getLock(name + 2), client.getLock(name + 3));
    }

    private RLock redLock() {
        return new RedissonRedLock(onNode(0), onNode(1), onNode(2));
    }

    private RLock onNode(int node) {
        return NODES.get(node).getLock(name);
    }

    private static boolean anotherThreadTakes(RLock lock) throws Exception {
        return resultOf(inBackground(lock::tryLock));
    }

    @Test
    void aMultiLockHoldsEveryMember() {
        RLock all = multiLock(ALICE);
        assertTrue(all.tryLock());
        assertFalse(BOB.getLock(name + 1).tryLock());
        assertFalse(BOB.getLock(name + 3).tryLock());

        all.unlock();
        assertTrue(multiLock(BOB).tryLock());
    }

    @Test
    void aMultiLockTakesNothingIfOneMemberIsBusy() {
        BOB.getLock(name + 3).lock();
        assertFalse(multiLock(ALICE).tryLock());
        assertFalse(BOB.getLock(name + 1).isLocked());
        assertFalse(BOB.getLock(name + 2).isLocked());
    }

    @Test
    void aMultiLockWaitsForItsBusyMember() throws Exception {
        BOB.getLock(name + 2).lock();
        var waiter = waiting(() -> multiLock(ALICE).tryLock(LONG_MS, LONG_MS, MILLISECONDS));

        BOB.getLock(name + 2).unlock();
        assertTrue(resultOf(waiter));
        assertFalse(BOB.getLock(name + 3).tryLock());
    }

    @Test
    void aRedLockHoldsEveryServerUntilItIsReleased() throws Exception {
        RLock lock = redLock();
        assertTrue(lock.tryLock());
        assertTrue(onNode(0).isLocked() && onNode(1).isLocked() && onNode(2).isLocked());
        assertFalse(anotherThreadTakes(redLock()));

        lock.unlock();
        eventually("every server is free", () -> NODES.stream().noneMatch(node -> node.getLock(name).isLocked()));
        assertTrue(anotherThreadTakes(redLock()));
    }

    @Test
    void aRedLockNeedsOnlyAMajority() throws Exception {
        assertTrue(anotherThreadTakes(onNode(0)));
        assertTrue(redLock().tryLock());
    }

    @Test
    void aRedLockWithoutAMajorityTakesNothing() throws Exception {
        assertTrue(anotherThreadTakes(onNode(1)));
        assertTrue(anotherThreadTakes(onNode(2)));
        assertFalse(redLock().tryLock());
        eventually("the minority is given back", () -> !onNode(0).isLocked());
    }
}
