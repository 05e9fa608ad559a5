//! Directories that are built once and count only when complete.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::target_dir;

/// Returns `target/servers/NAME`, after `build` has filled it by `recipe`.
///
/// The contents hold their own absolute path, so they are built in place. A stamp, written last,
/// marks them complete; a directory without the right stamp is built afresh. A lock makes
/// concurrent callers, in any process, wait for the first.
pub fn cached(
    name: &str,
    recipe: &str,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let parent = target_dir().join("servers");
    fs::create_dir_all(&parent)?;
    // Checkouts may share the directory through a link, and must then agree on its path.
    let parent = parent.canonicalize()?;
    let lock = File::create(parent.join(format!(".{name}.lock")))?;
    lock.lock()?;

    let dir = parent.join(name);
    let stamp_file = parent.join(format!(".{name}.complete"));
    let stamp = format!("{}\n{recipe}\n", dir.display());
    if dir.is_dir() && fs::read_to_string(&stamp_file).is_ok_and(|found| found == stamp) {
        return Ok(dir);
    }
    fs::write(&stamp_file, "")?;
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    build(&dir).with_context(|| format!("cannot prepare {name}"))?;
    fs::write(&stamp_file, stamp)?;
    Ok(dir)
}
