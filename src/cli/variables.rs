//! Parses the command line together with the environment variables that can stand in for its options.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, Parser};

use super::status::UsageError;

/// Works like [`Parser::parse_from`], but refuses an empty environment variable, unless a command-line
/// option overrides it. Such a variable may have lost its value by mistake, and the default could be the
/// wrong server or directory.
pub fn parse<P: Parser>(arguments: Vec<OsString>) -> Result<P, UsageError> {
    // Empty variables are hidden from clap, so that the loop below refuses them all with the same message.
    let ignore_empty_variable = |arg: Arg| if empty_variable(&arg).is_some() { arg.env(None) } else { arg };
    let matches = P::command()
        .mut_subcommands(|command| command.mut_args(ignore_empty_variable))
        .get_matches_from(arguments);
    for command in P::command().get_subcommands() {
        let Some(given) = matches.subcommand_matches(command.get_name()) else { continue };
        let is_on_command_line =
            |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
        if let Some(name) =
            command.get_arguments().filter(|arg| !is_on_command_line(arg)).find_map(empty_variable)
        {
            return Err(UsageError(format!("{name} is set but empty; give it a value or unset it")));
        }
    }
    Ok(P::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
}

/// The name of the option's environment variable, if the variable is set but empty.
fn empty_variable(arg: &Arg) -> Option<&str> {
    let name = arg.get_env()?.to_str()?;
    std::env::var(name).is_ok_and(|value| value.trim().is_empty()).then_some(name)
}
