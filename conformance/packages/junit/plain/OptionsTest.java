package shop;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import dev.leasehold.Leasehold;
import dev.leasehold.LeaseholdTest;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.ConnectException;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import org.junit.jupiter.api.Test;

class OptionsTest {
    /** The first line of the reply. */
    static String ask(int port, String command) throws IOException {
        try (Socket socket = new Socket("127.0.0.1", port)) {
            socket.getOutputStream().write((command + "\r\n").getBytes(StandardCharsets.UTF_8));
            return new BufferedReader(new InputStreamReader(socket.getInputStream(), "UTF-8")).readLine();
        }
    }

    @Test
    @LeaseholdTest(nodes = 3)
    void oneNodeGoesDownAndComesBack(Leasehold server) throws IOException {
        Leasehold second = server.node(2);
        ask(second.port(), "SET price 3");
        second.takeDown();
        assertThrows(ConnectException.class, () -> ask(second.port(), "PING"));
        assertEquals("+PONG", ask(server.port(), "PING"));
        second.restart();
        assertEquals(":1", ask(second.port(), "DBSIZE"));
        second.checkpoint();
        second.restartEmpty();
        assertEquals(":0", ask(second.port(), "DBSIZE"));
        // A failover goes back to the data of the checkpoint.
        second.failover();
        assertEquals(":1", ask(second.port(), "DBSIZE"));
    }

    @Test
    @LeaseholdTest(cluster = true)
    void aClusterRefusesKeysOfTwoSlots(Leasehold server) throws IOException {
        assertTrue(ask(server.port(), "MGET a b").startsWith("-CROSSSLOT"));
    }

    @Test
    @LeaseholdTest(sentinel = true, password = "secret")
    void aSentinelKnowsAServerWithAPassword(Leasehold server) throws IOException {
        int sentinel = Integer.parseInt(server.sentinelAddress().split(":")[1]);
        assertEquals("*2", ask(sentinel, "SENTINEL GET-MASTER-ADDR-BY-NAME " + server.masterName()));
        assertTrue(ask(server.port(), "DBSIZE").startsWith("-NOAUTH"));
        assertEquals("+OK", ask(server.port(), "AUTH " + server.password()));
    }
}
