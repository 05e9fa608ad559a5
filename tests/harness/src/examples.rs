//! Builds the code in `examples/`, which a test's own server loads or runs.

use std::{
    env, fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{fetch::cached, process::output_of};

/// The library that causes faults.
pub(crate) fn shim() -> Result<PathBuf> {
    build("shim", "cdylib")
}

/// The program behind Galera's `wsrep_sst_method=copy`.
pub fn galera_state_transfer() -> Result<PathBuf> {
    build("wsrep_sst_copy", "bin")
}

fn build(name: &str, crate_type: &str) -> Result<PathBuf> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{name}.rs"));
    let text = fs::read_to_string(&source)?;
    // Checkouts that share the cache may differ, and must not remove each other's builds.
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&text);
    let dir = cached(&format!("{name}-{hash:x}"), &text, |dir| {
        fs::create_dir(dir)?;
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
        rustc
            .args([
                "--edition=2024",
                "-Copt-level=1",
                "--crate-type",
                crate_type,
            ])
            .arg(&source)
            .arg("-o")
            .arg(dir.join(name));
        output_of(rustc).map(drop)
    })?;
    Ok(dir.join(name))
}
