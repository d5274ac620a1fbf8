//! Reads settings as `redis-server` does: from a file, then standard input, then the options.

use std::ffi::OsString;
use std::path::Path;

use crate::cli::status::UsageError;
use crate::inline::split;

/// One setting, with its values not yet interpreted.
pub struct Directive {
    /// Where the setting appears, such as `redis.conf, line 3`, or `None` for a command-line option.
    pub place: Option<String>,
    /// The setting's name, in lower case.
    pub name: String,
    pub values: Vec<Vec<u8>>,
}

impl Directive {
    /// An error that names the setting and its place. It leaves out the values, which may be secret.
    pub fn error(&self, problem: &str) -> UsageError {
        match &self.place {
            Some(place) => UsageError(format!("{place}: {}: {problem}", self.name)),
            None => UsageError(format!("--{}: {problem}", self.name)),
        }
    }
}

/// The command line: `[FILE] [-] [--NAME VALUE...]... [-]`. A `-` means that standard input has settings too.
pub struct CommandLine<'a> {
    pub file: Option<&'a Path>,
    pub reads_stdin: bool,
    pub options: Vec<Directive>,
}

impl<'a> CommandLine<'a> {
    pub fn parse(mut arguments: &'a [OsString]) -> Result<Self, UsageError> {
        let mut line = CommandLine { file: None, reads_stdin: false, options: Vec::new() };
        if let [file, rest @ ..] = arguments
            && !file.as_encoded_bytes().starts_with(b"-")
        {
            (line.file, arguments) = (Some(Path::new(file)), rest);
        }
        for (position, argument) in arguments.iter().enumerate() {
            let argument = argument.as_encoded_bytes();
            let last_option = line.options.last_mut();
            // The argument after an option's name is its value, even if it starts with dashes. The exceptions
            // are `--save` and `--sentinel`, which need no value.
            let is_value = last_option.as_ref().is_some_and(|option| {
                option.values.is_empty() && !["save", "sentinel"].contains(&&*option.name)
            });
            let is_first_or_last = position == 0 || position + 1 == arguments.len();
            match (argument.strip_prefix(b"--").filter(|_| !is_value), last_option) {
                (Some(option), _) => line.options.push(parse_option(option)?),
                (None, _) if argument == b"-" && !is_value && is_first_or_last => line.reads_stdin = true,
                (None, Some(option)) => option.values.push(argument.into()),
                (None, None) => {
                    return Err(UsageError(
                        "expected a configuration file first, and then --NAME VALUE; see --help".into(),
                    ));
                }
            }
        }
        Ok(line)
    }
}

/// Reads what follows `--`. One argument may hold the values too, as in `--save 60 1` or `--port=6380`.
fn parse_option(option: &[u8]) -> Result<Directive, UsageError> {
    let (name, rest) =
        option.split_at(option.iter().position(|byte| b" =".contains(byte)).unwrap_or(option.len()));
    let mut directive = Directive { place: None, name: lower_case(name), values: Vec::new() };
    directive.values = match rest {
        [b'=', value @ ..] => vec![value.into()],
        words => split(words).ok_or_else(|| directive.error("its quotes are unbalanced"))?,
    };
    Ok(directive)
}

/// Parses the text of a configuration file. `source` is the file's name in error messages.
pub fn parse_file(source: &str, text: &[u8]) -> Result<Vec<Directive>, UsageError> {
    if text.contains(&0) {
        return Err(UsageError(format!("{source} is UTF-16 or not text; save it as UTF-8")));
    }
    let byte_order_mark = "\u{feff}".as_bytes();
    let text = text.strip_prefix(byte_order_mark).unwrap_or(text);
    // A line may end with `\n`, `\r\n` or a lone `\r`.
    let lines =
        text.split(|&byte| byte == b'\n').flat_map(|line| line.trim_ascii().split(|&byte| byte == b'\r'));
    let mut directives = Vec::new();
    for (line, number) in lines.zip(1..).filter(|(line, _)| !line.trim_ascii().starts_with(b"#")) {
        let place = format!("{source}, line {number}");
        let mut words =
            split(line).ok_or_else(|| UsageError(format!("{place}: its quotes are unbalanced")))?.into_iter();
        if let Some(name) = words.next() {
            directives.push(Directive {
                place: Some(place),
                name: lower_case(&name),
                values: words.collect(),
            });
        }
    }
    Ok(directives)
}

fn lower_case(name: &[u8]) -> String {
    String::from_utf8_lossy(name).to_ascii_lowercase()
}
