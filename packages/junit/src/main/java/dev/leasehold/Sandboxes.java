package dev.leasehold;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ExtensionContext.Namespace;
import org.junit.jupiter.api.extension.ExtensionContext.Store;
import org.junit.platform.commons.support.AnnotationSupport;

/**
 * Decides which sandbox a test uses. A Spring test uses its application context's sandbox. Any other
 * test borrows an idle sandbox, unless its class has borrowed one already, for {@code @BeforeAll} or a
 * constructor.
 */
final class Sandboxes {
    private static final String SPRING = "org.springframework.test.context.junit.jupiter.SpringExtension";
    private static final Namespace BORROWED = Namespace.create(Sandboxes.class);

    /** The sandboxes that nobody has borrowed, by their options. */
    private static final Map<List<String>, Deque<Sandbox>> IDLE = new HashMap<>();

    private Sandboxes() {}

    static Sandbox of(ExtensionContext context) {
        return usesSpring(context) ? SpringListener.sandboxOf(context) : borrow(context);
    }

    /** Whether this test or class, or a class around it, has borrowed a sandbox. */
    static boolean hasBorrowed(ExtensionContext context) {
        return context.getStore(BORROWED).get(options(context)) != null;
    }

    private static synchronized Sandbox borrow(ExtensionContext context) {
        Store store = context.getStore(BORROWED);
        List<String> options = options(context);
        if (store.get(options) == null) {
            Sandbox idle = idle(options).poll();
            store.put(options, idle == null ? new Sandbox(options) : idle);
        }
        return store.get(options, Sandbox.class);
    }

    /** Gives back the sandbox that this very test or class has borrowed, if there is one. */
    static synchronized void giveBack(ExtensionContext context) {
        Sandbox sandbox = context.getStore(BORROWED).remove(options(context), Sandbox.class);
        if (sandbox != null) {
            idle(sandbox.options).push(sandbox);
        }
    }

    private static Deque<Sandbox> idle(List<String> options) {
        return IDLE.computeIfAbsent(options, unused -> new ArrayDeque<>());
    }

    /** The options of the nearest annotation. */
    private static List<String> options(ExtensionContext context) {
        Optional<LeaseholdTest> own = annotation(context);
        if (!own.isPresent() && context.getParent().isPresent()) {
            return options(context.getParent().get());
        }
        return new Options(own.orElse(null)).arguments();
    }

    /** The annotation on this very test or class. */
    static Optional<LeaseholdTest> annotation(ExtensionContext context) {
        return AnnotationSupport.findAnnotation(context.getElement(), LeaseholdTest.class);
    }

    /** Looks for Spring's extension by name, since Spring may not be on the class path. */
    static boolean usesSpring(ExtensionContext context) {
        return AnnotationSupport.findRepeatableAnnotations(context.getTestClass(), ExtendWith.class).stream()
                        .flatMap(extensions -> Arrays.stream(extensions.value()))
                        .anyMatch(extension -> extension.getName().equals(SPRING))
                || context.getParent().map(Sandboxes::usesSpring).orElse(false);
    }
}
