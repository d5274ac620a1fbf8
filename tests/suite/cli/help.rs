//! Help and completions.

use super::support::{finish, leasehold, program};

fn subcommands() -> Vec<String> {
    let help = finish(&mut leasehold(["--help"])).success();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    names.map(String::from).collect()
}

#[test]
fn every_subcommand_shows_an_example_of_itself() {
    assert!(subcommands().len() >= 4);
    for name in subcommands() {
        let help = finish(&mut leasehold([&name, "--help"])).success();
        let examples = help.split_once("\nExample").unwrap_or_else(|| panic!("{name} has no example")).1;
        assert!(examples.contains(&format!("leasehold {name}")), "{help}");
    }
}

#[test]
fn help_does_not_show_a_password_from_the_environment() {
    for name in subcommands() {
        let variables = [("LEASEHOLD_URL", "redis://:sesame@localhost"), ("LEASEHOLD_PASSWORD", "sesame")];
        assert!(!finish(leasehold([&name, "--help"]).envs(variables)).success().contains("sesame"));
    }
}

#[test]
fn bash_completes_subcommands_and_options() {
    let script = finish(&mut leasehold(["completions", "bash"])).success();
    let complete = |line: &str| {
        // Calls the completion function as bash does, with the program, the last word and the word before it.
        let ask = "COMP_CWORD=$(($# - 1)) COMP_WORDS=(\"$@\"); _leasehold $1 ${@: -1} ${@: -2:1}; echo ${COMPREPLY[@]}";
        finish(program("bash").args(["-c", &format!("{script}\n{ask}"), "bash"]).args(line.split(' ')))
            .success()
    };
    assert_eq!(complete("leasehold lo"), "locks\n");
    assert_eq!(complete("leasehold run --fe"), "--fenced\n");
    for shell in ["zsh", "fish"] {
        assert!(finish(&mut leasehold(["completions", shell])).success().contains("password-file"));
    }
}
