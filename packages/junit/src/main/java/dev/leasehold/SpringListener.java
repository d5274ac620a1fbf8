package dev.leasehold;

import org.junit.jupiter.api.extension.ExtensionConfigurationException;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.springframework.context.ApplicationContext;
import org.springframework.test.context.TestContext;
import org.springframework.test.context.junit.jupiter.SpringExtension;
import org.springframework.test.context.support.AbstractTestExecutionListener;

/** Reserves the sandbox for a test while Spring's other listeners run, such as the one that ends a transaction. */
final class SpringListener extends AbstractTestExecutionListener {
    /** After the listener that replaces a dirty context (1500), and before all that use the context. */
    private static final int ORDER = 1600;

    private static final String ENTERED = SpringListener.class.getName();

    /** The sandbox of the test's application context. Starts the context if it is not running yet. */
    static Sandbox sandboxOf(ExtensionContext test) {
        ApplicationContext context = SpringExtension.getApplicationContext(test);
        if (!context.containsBean(SpringContexts.SANDBOX_BEAN)) {
            throw new ExtensionConfigurationException("put @LeaseholdTest on the class of a Spring test, "
                    + "since it changes the application context: " + test.getRequiredTestClass().getName());
        }
        return context.getBean(Sandbox.class);
    }

    /** Whether Spring resolves this parameter. JUnit fails if two extensions offer to. */
    static boolean autowires(ParameterContext parameter, ExtensionContext test) {
        return new SpringExtension().supportsParameter(parameter, test);
    }

    @Override
    public int getOrder() {
        return ORDER;
    }

    @Override
    public void beforeTestMethod(TestContext test) {
        if (SpringContexts.annotation(test.getTestClass()) != null) {
            Sandbox sandbox = test.getApplicationContext().getBean(Sandbox.class);
            sandbox.enter();
            test.setAttribute(ENTERED, sandbox);
            sandbox.applicationStarted();
        }
    }

    @Override
    public void afterTestMethod(TestContext test) {
        Sandbox sandbox = (Sandbox) test.removeAttribute(ENTERED);
        if (sandbox != null) {
            sandbox.leave();
        }
    }
}
