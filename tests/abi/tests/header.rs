//! `include/sluice.h` is what cbindgen makes of the code. `SLUICE_BLESS=1` rewrites it.

use std::{env, fs};

use anyhow::{Result, ensure};
use sluice_harness::workspace_root;

#[test]
fn the_header_is_current() -> Result<()> {
    let root = workspace_root();
    let config =
        cbindgen::Config::from_file(root.join("cbindgen.toml")).map_err(anyhow::Error::msg)?;
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()?
        .write(&mut generated);

    let path = root.join("include/sluice.h");
    if env::var_os("SLUICE_BLESS").is_some() {
        fs::write(&path, &generated)?;
    }
    ensure!(
        fs::read(&path)? == generated,
        "include/sluice.h is stale: run `SLUICE_BLESS=1 cargo test -p sluice-abi-tests`"
    );
    Ok(())
}
