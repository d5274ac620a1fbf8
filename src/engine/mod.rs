//! The server's state and commands.
