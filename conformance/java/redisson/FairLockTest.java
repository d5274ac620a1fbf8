import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.redisson.api.RList;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;

class FairLockTest extends ExclusiveLockContract {
    private final RList<String> queue = ALICE.getList(tagged("redisson_lock_queue"), StringCodec.INSTANCE);

    @Override
    RLock lock(RedissonClient client) {
        return client.getFairLock(name);
    }

    @Test
    void waitersAreServedInOrderOfArrival() throws Exception {
        RLock held = lock(ALICE);
        held.lock();
        var served = new CopyOnWriteArrayList<Integer>();
        var waiters = new ArrayList<Future<Void>>();
        for (int place : List.of(1, 2, 3, 4)) {
            RLock lock = lock(place % 2 == 0 ? ALICE : BOB);
            waiters.add(waiting(() -> {
                lock.lock();
                served.add(place);
                lock.unlock();
                return null;
            }));
            assertEquals(place, queue.size());
        }

        held.unlock();
        for (var waiter : waiters) {
            resultOf(waiter);
        }
        assertEquals(List.of(1, 2, 3, 4), served);
        assertEquals(0, ALICE.getKeys().countExists(name, queue.getName(), tagged("redisson_lock_timeout")));
    }
}
