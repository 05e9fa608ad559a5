//! Temporary directories that vanish however this process ends.

use std::{
    env,
    fs::{self, DirBuilder},
    hash::{BuildHasher, RandomState},
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

/// Waits for its input to close, then removes the directory. The second try is for a server that
/// wrote a last file while it was being killed.
const JANITOR: &str = r#"read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

/// A private directory under the system's temporary directory.
///
/// Destructors do not run on Ctrl-C or SIGKILL, so a small shell process outside our process group
/// holds a pipe from us, and removes the directory when that pipe closes.
pub struct Scratch {
    path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        // Short for the sake of unix socket paths; mysql-test-run misreads a hyphen in a path.
        let name = format!("sluice_{:016x}", RandomState::new().hash_one(()));
        let path = env::temp_dir().join(name);
        DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        Ok(Self { path, janitor })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `wait` closes the pipe first, so the janitor has another go at whatever is left.
        let _ = fs::remove_dir_all(&self.path);
        let _ = self.janitor.wait();
    }
}
