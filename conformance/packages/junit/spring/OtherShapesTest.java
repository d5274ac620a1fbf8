package shop;

import dev.leasehold.LeaseholdTest;
import org.junit.jupiter.api.Nested;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.test.annotation.DirtiesContext;
import org.springframework.test.annotation.DirtiesContext.ClassMode;

/**
 * Other ways to configure an application's connection. Each nested class starts an application of its own, so these
 * tests run only before a release.
 */
class OtherShapesTest {
    @Nested
    @LeaseholdTest
    @SpringBootTest(properties = "spring.data.redis.cluster.nodes=${PRODUCTION_NODES}")
    class AClusterInTheProperties extends StockContract {}

    @Nested
    @LeaseholdTest(sentinel = true)
    @SpringBootTest
    class ASentinel extends StockContract {}

    @Nested
    @LeaseholdTest
    @SpringBootTest(properties = {"spring.data.redis.url=${PRODUCTION_URL}", "spring.redis.url=${PRODUCTION_URL}"})
    @DirtiesContext(classMode = ClassMode.BEFORE_EACH_TEST_METHOD)
    class AUrlAndANewContextForEachTest extends StockContract {}
}
