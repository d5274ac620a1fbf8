//! Checks that each layer of the client imports only the layers below it.

use std::fs;
use std::path::Path;

/// From the bottom up.
const LAYERS: [&str; 6] = ["base", "transport", "kinds", "backend", "holding", "api"];

/// The modules outside the client that it may use.
const SHARED: [&str; 6] = ["clock", "layout", "local", "model", "password_file", "Frame"];

/// The paths in `source` that a file of `LAYERS[layer]` must not use. `depth` is how many `super::` lead from
/// the file to `crate::client`.
fn forbidden_paths(source: &str, layer: usize, depth: usize) -> Vec<String> {
    let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code =
        code.split("#[cfg(test)]").next().unwrap().replace(&"super::".repeat(depth), "crate::client::");
    let first_word =
        |path: &str| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().to_owned();
    let is_allowed = |path: &&str| match path.strip_prefix("client::") {
        Some(inner) => LAYERS[..=layer].contains(&&*first_word(inner)),
        // `client)` is the end of `pub(in crate::client)`, which is no import.
        None => path.starts_with("client)") || SHARED.contains(&&*first_word(path)),
    };
    code.split("crate::")
        .skip(1)
        .filter(|path| !is_allowed(path))
        .map(|path| path.chars().take(30).collect())
        .collect()
}

#[test]
fn no_layer_imports_one_above_it() {
    let client = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/client");
    // The one entry that is no layer is `mod.rs`.
    assert_eq!(fs::read_dir(&client).unwrap().count(), LAYERS.len() + 1, "something is in no layer");
    for (layer, name) in LAYERS.iter().enumerate() {
        for path in fs::read_dir(client.join(name)).unwrap().map(|entry| entry.unwrap().path()) {
            let depth = if path.ends_with("mod.rs") { 1 } else { 2 };
            assert_eq!(
                forbidden_paths(&fs::read_to_string(&path).unwrap(), layer, depth),
                [""; 0],
                "{path:?}"
            );
        }
    }
}

#[test]
fn an_import_from_above_is_found_however_it_is_written() {
    let (transport, depth) = (1, 2);
    for import in
        ["crate::client::api::Lock", "crate::client::Lock", "super::super::holding::Holds", "crate::Lock"]
    {
        assert_eq!(forbidden_paths(&format!("use {import};"), transport, depth).len(), 1, "{import}");
    }
}
