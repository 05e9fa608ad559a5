//! `cargo xtask fetch`: downloads ahead of time what the tests would fetch on first use.

use anyhow::Result;
use sluice_harness::fetch;

use crate::selection::Selection;

pub fn run(selection: &Selection) -> Result<()> {
    fetch::sysbench()?;
    fetch::shellcheck()?;
    fetch::packaging::cargo_deny()?;
    fetch::cmake("cmake")?;
    fetch::prometheus("promtool")?;
    fetch::bindgen_kit()?;
    for kind in selection.servers()? {
        let server = fetch::server(kind)?;
        println!("{kind:14} {}", server.mysqld.display());
        fetch::test_runner(kind)?;
    }
    Ok(())
}
