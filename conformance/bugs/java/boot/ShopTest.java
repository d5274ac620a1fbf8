import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.net.CookieManager;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;

/** Uses the {@link Shop} over HTTP. Everything must work, and nothing may get a finding. */
class ShopTest {
    private static final ConfigurableApplicationContext SHOP = SpringApplication.run(
            Shop.class,
            "--server.address=127.0.0.1",
            "--server.port=0",
            "--spring.data.redis.url=" + Sandbox.URL,
            "--spring.session.data.redis.repository-type=indexed",
            "--spring.main.banner-mode=off");

    private final HttpClient browser = HttpClient.newBuilder().cookieHandler(new CookieManager()).build();

    /** The body of the response, or its status if that is an error. */
    private String post(String path) throws Exception {
        var url = URI.create("http://127.0.0.1:" + SHOP.getEnvironment().getProperty("local.server.port") + path);
        var request = HttpRequest.newBuilder(url).POST(HttpRequest.BodyPublishers.noBody()).build();
        var response = browser.send(request, BodyHandlers.ofString());
        return response.statusCode() == 200 ? response.body() : "status " + response.statusCode();
    }

    /** The sandbox is never reset, so that the findings cover the application's start too. */
    @BeforeEach
    void freezeTheClock() {
        Sandbox.send("CLOCK FREEZE");
    }

    @AfterEach
    void thereIsNoFindingNowOrOnceEveryKeyHasExpired() {
        Sandbox.assertNoFinding();
        Sandbox.pause(2 * 24 * 3600);
        Sandbox.assertNoFinding();
    }

    @AfterAll
    static void stop() {
        SHOP.close();
        Sandbox.assertNoFinding();
    }

    @Test
    void pricesAreCachedUntilTheyAreEvictedOrExpire() throws Exception {
        assertEquals("look-up 1", post("/prices/tea"));
        assertEquals("look-up 1", post("/prices/tea"));
        assertEquals("started", post("/sale"));
        assertEquals("look-up 2", post("/prices/tea"));
        Sandbox.pause(6 * 60);
        assertEquals("look-up 3", post("/prices/tea"));
    }

    @Test
    void theFirstValueThatIsPutInACacheStays() {
        var carts = SHOP.getBean(CacheManager.class).getCache("carts");
        String first = UUID.randomUUID().toString();
        assertNull(carts.putIfAbsent("ann", first));
        assertEquals(first, carts.putIfAbsent("ann", UUID.randomUUID().toString()).get());
        carts.evict("ann");
        assertNull(carts.get("ann"));
    }

    @Test
    void aSessionLastsUntilItsUserLogsOut() throws Exception {
        assertEquals("welcome", post("/login/ann"));
        assertEquals("goodbye ann", post("/logout"));
        assertEquals("goodbye null", post("/logout"));
    }

    @Test
    void rateLimitsLastAMinute() throws Exception {
        for (int minute = 0; minute < 2; minute++) {
            assertEquals("welcome", post("/login/bob"));
            assertEquals("welcome", post("/login/bob"));
            assertEquals("status 429", post("/login/bob"));
            assertEquals("sent", post("/codes/bob"));
            assertEquals("wait", post("/codes/bob"));
            Sandbox.pause(61);
        }
    }

    @Test
    void aRepeatedRequestTakesEffectOnce() throws Exception {
        assertEquals("declined", post("/payments/7/expired"));
        String receipt = post("/payments/7/valid");
        assertEquals(receipt, UUID.fromString(receipt).toString());
        assertEquals(receipt, post("/payments/7/valid"));
        assertNotEquals(receipt, post("/payments/8/valid"));

        assertEquals("new", post("/webhooks/7"));
        assertEquals("repeat", post("/webhooks/7"));
        Sandbox.pause(25 * 3600);
        assertEquals("new", post("/webhooks/7"));
    }

    /** The reminders' lock is held for at least five minutes, so their run at minute 3 is skipped. */
    @Test
    void aJobIsSkippedUntilItsLeastTimeHasPassed() {
        var jobs = SHOP.getBean(Shop.Jobs.class);
        var reminders = new AtomicInteger();
        var cleanUps = new AtomicInteger();
        for (int minute = 0; minute < 9; minute += 3) {
            jobs.sendReminders(reminders::incrementAndGet);
            jobs.cleanUp(cleanUps::incrementAndGet);
            Sandbox.pause(3 * 60);
        }
        assertEquals(2, reminders.get());
        assertEquals(3, cleanUps.get());
    }
}
