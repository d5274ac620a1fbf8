//! `SANDBOX.EXPLORE`

use super::App;
use crate::sandbox::{Peer, ROUTES, frozen};

#[test]
fn a_test_framework_can_drive_an_exploration() {
    for connect in ROUTES {
        let sandbox = frozen();
        let mut control = connect(&sandbox);
        // The test being explored. Its bug is to release with DEL, which does not check the owner.
        let run = || {
            let mut app = App(connect(&sandbox));
            app.take("door").and_then(|_| app.call("DEL door"))
        };
        control.expect("SANDBOX.EXPLORE RECORD TRIALS 1 WAIT 60000", "OK");
        run().unwrap();
        assert!(control.call("SANDBOX.EXPLORE FINISH").ends_with("outcome passed findings []]"));
        control.expect(
            "SANDBOX.EXPLORE TRIALS",
            r#"[[id busy-door text a rival held "door" when you asked for it]]"#,
        );

        // In this trial the lease ends and a rival takes the lock just before the DEL.
        control.expect("SANDBOX.EXPLORE BEGIN overtaken-door-del", "OK");
        control.expect("SANDBOX.RESET", "OK");
        run().unwrap();
        let result = control.call("SANDBOX.EXPLORE FINISH");
        assert!(result.contains("outcome failed findings [[kind foreign-release"), "{result}");
        assert!(result.ends_with("your DEL removed the rival's lock]]]"), "{result}");

        control.expect("SANDBOX.EXPLORE BEGIN busy-door", "OK");
        control.expect("SANDBOX.RESET", "OK");
        run().unwrap_err();
        assert!(control.call("SANDBOX.EXPLORE ABORT").ends_with("outcome timed-out findings []]"));
        assert!(control.call("SANDBOX.EXPLORE REPORT").ends_with("1 finding in 2 trials."));
        control.expect("SANDBOX.EXPLORE END", "OK");
        run().unwrap();
    }
}

#[test]
fn an_error_says_how_to_use_the_command() {
    let sandbox = frozen();
    let mut control = Peer::socket(&sandbox);
    for words in ["FINISH", "ABORT", "TRIALS", "BEGIN busy-door", "REPORT"] {
        assert!(
            control.call(&format!("SANDBOX.EXPLORE {words}")).ends_with("begin with SANDBOX.EXPLORE RECORD")
        );
    }
    for words in
        ["", "BEGIN", "RECORD WAIT", "RECORD WAIT 0", "RECORD TRIALS x", "RECORD SOON 1", "FINISH NOW"]
    {
        assert!(
            control.call(&format!("SANDBOX.EXPLORE {words}")).starts_with("-ERR syntax error; the form is")
        );
    }
}
