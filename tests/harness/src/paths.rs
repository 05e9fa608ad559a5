//! Where the workspace keeps things.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

/// The directory of the top `Cargo.toml`.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("the harness lies two levels below the workspace root")
}

/// Cargo's output directory.
pub fn target_dir() -> PathBuf {
    workspace_root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The library under test: the release build, or the file that `SLUICE_PLUGIN` names.
pub fn plugin_library() -> Result<PathBuf> {
    let library = env::var_os("SLUICE_PLUGIN")
        .map_or_else(|| target_dir().join("release/libsluice.so"), PathBuf::from);
    ensure!(
        library.is_file(),
        "{} is missing: run `cargo build --release`, or name the library in SLUICE_PLUGIN",
        library.display()
    );
    Ok(library)
}
