//! The server's state and commands.

// The scripting commands are its only user.
#[allow(dead_code, unused_imports)]
mod lua;
