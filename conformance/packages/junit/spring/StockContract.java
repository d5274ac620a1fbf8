package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.api.RepeatedTest;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.data.redis.core.StringRedisTemplate;

/** What must hold however the application is connected. The application sets "stock" to 10 when it starts. */
abstract class StockContract {
    @Autowired
    StringRedisTemplate redis;

    @RepeatedTest(3)
    void startsFromTheApplicationsDataAndSeesNoOtherTest() {
        for (long left = 9; left >= 0; left--) {
            assertEquals(left, redis.opsForValue().decrement("stock"));
        }
    }
}
